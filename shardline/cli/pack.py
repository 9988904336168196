"""`shardline pack`: one command for each kind of source."""

from typing import Annotated

import typer

from shardline.cli.display import counted, progress_bar, summary

app = typer.Typer(help="Pack files into tar shards, with an index.", no_args_is_help=True)

Out = Annotated[str, typer.Argument(help="The folder for the shards.")]
ShardSize = Annotated[str, typer.Option(help="The size of a shard, such as 256MB or 1GiB.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace a dataset that is in OUT already.")]
Workers = Annotated[int | None, typer.Option(min=1, help="How many shards to work on at once.", show_default="cores")]

_NAMED = 10


@app.command(epilog="Example: shardline pack folder photos/train data/train")
def folder(
    source: Annotated[str, typer.Argument(help="Class folders, or files that share a stem (a.jpg, a.txt).")],
    out: Out,
    classes: Annotated[
        bool | None, typer.Option(help="Take each first subfolder as a class.", show_default="if all files are in one")
    ] = None,
    shuffle: Annotated[bool | None, typer.Option(help="Store in random order.", show_default="with classes")] = None,
    seed: Annotated[int, typer.Option(help="The seed of that order.")] = 0,
    suffix: Annotated[list[str] | None, typer.Option(help="An extension of several parts, such as seg.png.")] = None,
    keep_all: Annotated[bool, typer.Option("--keep-all", help="Pack stray files, such as a README, too.")] = False,
    shard_size: ShardSize = "256MB",
    overwrite: Overwrite = False,
    workers: Workers = None,
) -> None:
    """Pack a folder of files, with their bytes unchanged."""
    from shardline.writers.folder import pack_folder

    with progress_bar("Packing") as progress:
        packed = pack_folder(
            source,
            out,
            classes=classes,
            shuffle=shuffle,
            seed=seed,
            suffixes=suffix or (),
            keep_all=keep_all,
            shard_size=shard_size,
            overwrite=overwrite,
            workers=workers,
            progress=progress,
        )
    labels = f", {counted(len(packed.classes), 'class', 'es')}" if packed.classes else ""
    typer.echo(f"Packed {summary(packed.samples, packed.shards, packed.bytes)}{labels}.")
    if strays := packed.left_out:
        names = ", ".join(map(repr, strays[:_NAMED])) + ", ..." * (len(strays) > _NAMED)
        typer.echo(f"Left out {counted(len(strays), 'stray file')} (--keep-all packs them): {names}", err=True)
