"""`shardline pack folder`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from shardline.cli.packing import Out, kind

if TYPE_CHECKING:
    from shardline.writers.packing import Packed


@kind("shardline pack folder photos/train data/train")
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
    **options: Any,
) -> "Packed":
    """Pack a folder of files, with their bytes unchanged."""
    from shardline.writers.folder import pack_folder

    return pack_folder(
        source, out, classes=classes, shuffle=shuffle, seed=seed, suffixes=suffix or (), keep_all=keep_all, **options
    )
