"""HTML as a tree, so that text can only ever be text."""

import base64
from collections.abc import Iterable
from typing import TypeAlias
from xml.etree.ElementTree import Element

from shardline.cli.display import printable

Child: TypeAlias = Element | str | Iterable[Element]


def tag(name: str, /, *children: Child, **attributes: object) -> Element:
    """Make an element. A name such as `p.note` gives it a class, and `_` in an attribute's name stands for `-`."""
    name, *classes = name.split(".")
    attributes = {"class": " ".join(classes), **attributes} if classes else attributes
    element = Element(name, {key.replace("_", "-"): printable(str(value)) for key, value in attributes.items()})
    for child in children:
        if not isinstance(child, str):
            element.extend([child] if isinstance(child, Element) else list(child))
        elif len(element):
            element[-1].tail = (element[-1].tail or "") + printable(child, keep="\n\t")
        else:
            element.text = (element.text or "") + printable(child, keep="\n\t")
    return element


def data_url(kind: str, data: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"


def colour(number: int) -> str:
    """Return a class's colour. Steps of the golden angle keep near numbers apart."""
    return f"hsl({number * 137.508 % 360:.0f} 70% {(62, 72, 55)[number % 3]}%)"
