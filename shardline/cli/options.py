"""Options that several commands take."""

import contextlib
import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from shardline.cli.display import progress_bar

if TYPE_CHECKING:
    from shardline.pipelines.dataset import Dataset

Sources = Annotated[list[str], typer.Argument(help="Folders, tar files or patterns, on disk or by URL.")]
Index = Annotated[str | None, typer.Option(help="A folder that `shardline index --out` wrote.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Where = Annotated[
    str | None, typer.Option(metavar="FILTER", help='Keep only some samples, such as "cls == 3 and jpg.width > 99".')
]
Workers = Annotated[int | None, typer.Option(min=1, help="How many shards to work on at once.", show_default="cores")]
Ray = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Ray cluster, such as 'auto'.")]
SeekTables = Annotated[bool, typer.Option(help="Build the tables that make crops of JPEGs quick.")]
ShardSize = Annotated[str, typer.Option(help="The size of a shard, such as 256MB or 1GiB.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace a dataset that is in OUT already.")]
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


def opened(
    source: list[str],
    index: str | None,
    options: dict[str, Any],
    where: str | None = None,
    cache: Literal[False] | None = None,
) -> "Dataset":
    """Open what `Sources`, `Index` and `Where` name. That takes long where shards have no index."""
    with progress_bar("Opening", "shards"):
        from shardline.cli.filters import Filter
        from shardline.pipelines import dataset

        if where is not None:
            Filter(where)
        found = dataset.open(source, cache=cache, index=index, storage_options=options)
        return found if where is None else found.where(Filter(where, class_names(found.metadata)))


def class_names(metadata: Mapping[str, Any]) -> list[str]:
    classes = metadata.get("classes")
    return list(map(str, classes)) if isinstance(classes, list) else []
