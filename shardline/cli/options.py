"""Options that several commands take."""

import contextlib
import json
from typing import Annotated, Any

import typer

Workers = Annotated[int | None, typer.Option(min=1, help="How many shards to work on at once.", show_default="cores")]
Ray = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Ray cluster, such as 'auto'.")]
SeekTables = Annotated[bool, typer.Option(help="Build the tables that make crops of JPEGs quick.")]
StorageOption = Annotated[
    list[str] | None, typer.Option(metavar="NAME=VALUE", help="A setting for remote stores, such as anonymous=true.")
]


def storage_options(given: list[str] | None) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for name, equals, value in (option.partition("=") for option in given or ()):
        if not equals:
            raise typer.BadParameter("write it as NAME=VALUE", param_hint="--storage-option")
        options[name] = value
        if name in ("anonymous", "anon", "timeout", "retry_for", "headers", "client_options"):
            with contextlib.suppress(ValueError):
                options[name] = json.loads(value.lower() if value.isalpha() else value)
    return options
