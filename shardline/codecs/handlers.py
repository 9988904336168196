"""webdataset's decoders: functions of a member's name and bytes, which return None for what is not theirs."""

import functools
import inspect
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any

from shardline.codecs import extensions, limits
from shardline.codecs.codec import Buffer, Decoder
from shardline.errors import UsageError

Handler = str | Callable[..., Any]

_IMAGE_SPEC = re.compile(r"(torch)?(l|rgba?)8?|torch|pil(l|rgba?)?")


def is_handler(given: Any) -> bool:
    """Tell whether this is a spec such as "pil", a `webdataset.Decoder`, or a function of two arguments."""
    if isinstance(given, str):
        return bool(_IMAGE_SPEC.fullmatch(given))
    try:
        parameters = inspect.signature(given).parameters.values()
    except (ValueError, TypeError):  # It is no function, or a built-in one with no signature.
        return False
    needed = [p for p in parameters if p.default is p.empty and p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return len(needed) == 2 or hasattr(given, "decode1")


@dataclass(frozen=True, slots=True)
class Handlers:
    """The first of `calls` to return a value decodes a member, and if none does, its codec. Members outside `only`
    stay bytes."""

    calls: tuple[Callable[[str, bytes], Any], ...]
    only: Collection[str] | None = None

    @classmethod
    def of(cls, given: Iterable[Any]) -> "Handlers":
        from webdataset import autodecode

        calls: list[Any] = []
        only = None
        for handler in given:
            if not is_handler(handler):
                remedy = "Give one list or dict of members, then any image specs such as 'pil' or webdataset handlers."
                raise UsageError(f"decode() was given {handler!r:.60}", remedy)
            if isinstance(handler, autodecode.Decoder):
                calls, only = [*calls, *handler.handlers], handler.only
            else:
                calls.append(autodecode.imagehandler(handler) if isinstance(handler, str) else handler)
        # The codecs do the work of these two, but unpickle nothing and bound what a member unpacks to.
        return cls(tuple(call for call in calls if call not in (autodecode.basichandlers, autodecode.gzfilter)), only)

    def decoder_for(self, member: str) -> Decoder:
        from webdataset.autodecode import Continue

        return functools.partial(self._decode, Continue, member) if member in (self.only or (member,)) else bytes

    def _decode(self, onward: Any, member: str, stored: Buffer) -> Any:
        name = "." + member.removesuffix(".gz")
        data = bytes(limits.unzip(stored) if member.endswith(".gz") else stored)
        for call in self.calls:
            value = call(name, data)
            if isinstance(value, onward):
                name, data = value.key, value.data
            elif value is not None:
                return value
        return extensions.codec_for(name).decode(data)
