"""`shardline verify` and `shardline rescue`."""

import dataclasses
from typing import Annotated, Any

import typer

from shardline.cli.display import as_json, counted, examples, printable, progress_bar, summary
from shardline.cli.options import Index, Json, Overwrite, ShardSize, Sources, StorageOption, Workers, storage_options
from shardline.errors import ShardlineError

app = typer.Typer()


@app.command(epilog=examples("shardline verify s3://bucket/train --decode"))
def verify(
    source: Sources,
    decode: Annotated[bool, typer.Option("--decode", help="Also decode every member by its extension.")] = False,
    index: Index = None,
    workers: Workers = None,
    json: Json = False,
    storage_option: StorageOption = None,
) -> None:
    """Check every byte of a dataset and list all faults. The exit status is 1 if there are any."""
    from shardline.pipelines import verifying

    options = storage_options(storage_option)
    with progress_bar("Verifying") as progress:
        found = verifying.verify(
            source, decode=decode, index=index, workers=workers, storage_options=options, progress=progress
        )
    if json:
        _print_json(found, ok=found.ok)
    else:
        _print_errors(found.faults)
        for note in found.notes:
            typer.echo(f"Note: {printable(note)}")
        verdict = f"Found {counted(len(found.faults), 'fault')}" if found.faults else "Found no fault"
        typer.echo(f"{verdict}. Sound: {summary(found.samples, found.shards, found.bytes)}.")
    raise typer.Exit(not found.ok)


@app.command(epilog=examples("shardline rescue data/train/shard-000017.tar data/rescued"))
def rescue(
    source: Sources,
    out: Annotated[str, typer.Argument(help="A new folder or bucket prefix.")],
    index: Index = None,
    shard_size: ShardSize = "256MB",
    overwrite: Overwrite = False,
    json: Json = False,
    storage_option: StorageOption = None,
) -> None:
    """Copy the whole samples of damaged shards to a new dataset, and list what was lost."""
    from shardline.pipelines import rescuing

    options = storage_options(storage_option)
    with progress_bar("Rescuing") as progress:
        saved = rescuing.rescue(
            source,
            out,
            index=index,
            shard_size=shard_size,
            overwrite=overwrite,
            storage_options=options,
            progress=progress,
        )
    if json:
        return _print_json(saved)
    _print_errors(saved.lost, remedies=False)
    for shard, key, new in saved.renamed:
        typer.echo(f"shard {shard!r}, key {key!r}: now has the key {new!r}.")
    if saved.unchecked:
        typer.echo(f"Note: no checksum vouches for {counted(saved.unchecked, 'sample')}, as there was no sound index.")
    named = sum(error.key is not None for error in saved.lost)
    others = f", and whatever the {counted(len(saved.lost) - named, 'other fault')} hid" * (named < len(saved.lost))
    return typer.echo(f"Rescued {counted(saved.samples, 'sample')}. Lost {counted(named, 'named sample')}{others}.")


def _print_errors(errors: list[ShardlineError], remedies: bool = True) -> None:
    """Give each remedy only with the first fault that it is for."""
    given = set[str]()
    for error in errors:
        line = str(error) if remedies and error.remedy not in given else str(error).removesuffix(f" {error.remedy}")
        # A library's message may quote a stranger's bytes, which a terminal would obey.
        typer.echo(printable(line))
        given.add(error.remedy)


def _print_json(result: Any, **more: Any) -> None:
    def plain(error: ShardlineError) -> dict[str, str | None]:
        fields = {name: getattr(error, name) for name in ("shard", "key", "member", "cause", "remedy")}
        kind = next(kind for kind in type(error).__mro__ if kind.__module__ == ShardlineError.__module__)
        return {"kind": kind.__name__, **fields}

    values = {field.name: getattr(result, field.name) for field in dataclasses.fields(result)}
    typer.echo(as_json({**more, **values}, plain))
