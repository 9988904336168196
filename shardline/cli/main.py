"""The command's entry point."""

import sys
from typing import Annotated

import typer

from shardline.cli import pack_folder, pack_records, pack_reid, pack_sequences, pack_voxels, packing, verify  # noqa: F401
from shardline.cli.display import progress_bar, summary
from shardline.cli.options import Ray, SeekTables, StorageOption, Workers, storage_options
from shardline.errors import ShardlineError

app = typer.Typer(
    help="Feed model training from WebDataset tar shards.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(packing.app, name="pack")
app.add_typer(verify.app)


@app.command(epilog="Example: shardline index 'data/train-{0000..0146}.tar'")
def index(
    source: Annotated[list[str], typer.Argument(help="Folders, tar files or patterns.")],
    out: Annotated[str | None, typer.Option(help="Keep the index in this folder, for sl.open(index=...).")] = None,
    force: Annotated[bool, typer.Option("--force", help="Read shards again even if their index seems to fit.")] = False,
    seek_tables: SeekTables = True,
    workers: Workers = None,
    ray: Ray = None,
    storage_option: StorageOption = None,
) -> None:
    """Index shards that other tools wrote. The shards stay as they are."""
    from shardline.writers.indexing import index_shards

    with progress_bar("Indexing") as progress:
        entries = index_shards(
            source,
            out,
            force=force,
            seek_tables=seek_tables,
            workers=workers,
            ray=ray or False,
            storage_options=storage_options(storage_option),
            progress=progress,
        )
    samples, size = sum(entry.samples for entry in entries), sum(entry.bytes for entry in entries)
    typer.echo(f"Indexed {summary(samples, len(entries), size)}.")


@app.command()
def demo(epochs: Annotated[int, typer.Option(min=1, help="How long to train.")] = 5) -> None:
    """Make some pictures, pack them, and train a small model on them."""
    from shardline.cli.demo import run

    run(epochs)


def main() -> None:
    try:
        app()
    except ShardlineError as error:
        sys.exit(f"shardline: {error}")
