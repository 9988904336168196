"""The command's entry point."""

import os
import sys
from typing import Annotated, Any

import typer

from shardline.cli import (  # noqa: F401
    looking,
    pack_folder,
    pack_records,
    pack_reid,
    pack_sequences,
    pack_shards,
    pack_voxels,
    packing,
    verify,
)
from shardline.cli.display import as_json, examples, printable, progress_bar, summary
from shardline.cli.options import Json, Ray, SeekTables, Sources, StorageOption, Workers, storage_options
from shardline.errors import ShardlineError

# Typer does not export this class, which is click's in older releases and its own in newer ones.
_WRONG_USAGE: Any = typer.BadParameter.__base__

app = typer.Typer(
    help="Feed model training from WebDataset tar shards.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(packing.app, name="pack")
app.add_typer(verify.app)
app.add_typer(looking.app)


@app.command(epilog=examples("shardline index 'data/train-{0000..0146}.tar'"))
def index(
    source: Sources,
    out: Annotated[str | None, typer.Option(help="Keep the index in this folder, for sl.open(index=...).")] = None,
    force: Annotated[bool, typer.Option("--force", help="Read shards again even if their index seems to fit.")] = False,
    seek_tables: SeekTables = True,
    workers: Workers = None,
    ray: Ray = None,
    storage_option: StorageOption = None,
    json: Json = False,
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
    facts = {"samples": samples, "shards": len(entries), "bytes": size}
    typer.echo(as_json(facts) if json else f"Indexed {summary(samples, len(entries), size)}.")


@app.command(epilog=examples("shardline demo --epochs 2"))
def demo(epochs: Annotated[int, typer.Option(min=1, help="How long to train.")] = 5) -> None:
    """Make some pictures, pack them, and train a small model on them."""
    from shardline.cli.demo import run

    run(epochs)


def _complaint(error: Any) -> str:
    """Return one line on a wrong command or option. A group that was given no command answers with its help."""
    message = error.format_message()
    if message.startswith("Usage:"):
        return message
    command = error.ctx.command_path if error.ctx else "shardline"
    return f"shardline: {printable(message)}{'.' * (not message.endswith(('.', '?', '?)')))} See `{command} --help`."


def main() -> None:
    try:
        status = app(prog_name="shardline", standalone_mode=False)
        sys.stdout.flush()
        sys.exit(status)
    except BrokenPipeError:
        # The reader has had enough, as `head` does. Python would flush once more at its exit, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except _WRONG_USAGE as error:
        typer.echo(_complaint(error), err=True)
        sys.exit(2)
    except (ShardlineError, OSError) as error:
        sys.exit(f"shardline: {printable(str(error))}")
