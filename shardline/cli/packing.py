"""What the `shardline pack` commands share: their options, their progress bar and their report."""

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from shardline.cli.display import as_json, counted, examples, printable, progress_bar, summary
from shardline.cli.options import Json, Overwrite, Ray, SeekTables, ShardSize, StorageOption, Workers, storage_options

if TYPE_CHECKING:
    from shardline.writers.packing import Packed

app = typer.Typer(help="Pack files into tar shards, with an index.", no_args_is_help=True)

Classes = Annotated[
    str | None, typer.Option(help="A file with a class name a line, a label map (.pbtxt), or a packed dataset.")
]
Out = Annotated[str, typer.Argument(help="The folder or bucket prefix for the shards.")]

_NAMED = 10


def _shared(
    shard_size: ShardSize = "256MB",
    overwrite: Overwrite = False,
    seek_tables: SeekTables = True,
    workers: Workers = None,
    ray: Ray = None,
    storage_option: StorageOption = None,
    json: Json = False,
) -> None:
    """The options of every kind."""


def kind(*commands: str) -> Callable[[Callable[..., "Packed"]], None]:
    """Make a command of a function whose last parameter, `**options`, takes those of `pack`.

    `commands` are the examples in its help.
    """

    def register(function: Callable[..., "Packed"]) -> None:
        @functools.wraps(function)
        def command(ray: str | None, storage_option: list[str] | None, json: bool, **arguments: Any) -> None:
            with progress_bar("Packing") as progress:
                options = storage_options(storage_option)
                packed = function(**arguments, ray=ray or False, storage_options=options, progress=progress)
            typer.echo(as_json(_facts(packed))) if json else _report(packed)

        parameters = [*inspect.signature(function).parameters.values()][:-1]
        parameters += inspect.signature(_shared).parameters.values()
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        app.command(epilog=examples(*commands))(command)

    return register


def _facts(packed: "Packed") -> dict[str, Any]:
    facts = {name: getattr(packed, name) for name in ("samples", "shards", "bytes", "left_out", "notes")}
    splits = {name: _facts(split) for name, split in getattr(packed, "splits", {}).items()}
    return {**facts, "splits": splits} if splits else facts


def _report(packed: "Packed") -> None:
    classes = [name for name in packed.metadata.get("classes", ()) if name]
    labels = f", {counted(len(classes), 'class', 'es')}" if classes else ""
    typer.echo(f"Packed {summary(packed.samples, packed.shards, packed.bytes)}{labels}.")
    for name, split in getattr(packed, "splits", {}).items():
        typer.echo(f"  {name}: {summary(split.samples, split.shards, split.bytes)}")
    if strays := packed.left_out:
        names = ", ".join(map(repr, strays[:_NAMED])) + ", ..." * (len(strays) > _NAMED)
        typer.echo(f"Left out {counted(len(strays), 'stray file')}: {names}", err=True)
    for note in packed.notes:
        typer.echo(printable(note), err=True)
