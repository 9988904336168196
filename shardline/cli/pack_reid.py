"""`shardline pack reid`."""

import os
from typing import TYPE_CHECKING, Annotated, Any

import typer

from shardline.cli.packing import Out, kind
from shardline.errors import UsageError

if TYPE_CHECKING:
    from shardline.writers.packing import Packed


@kind("shardline pack reid Market-1501-v15.09.15 DukeMTMC-reID data/people")
def reid(
    source: Annotated[list[str], typer.Argument(help="Dataset folders, or all of them as NAME=FOLDER.")],
    out: Out,
    split: Annotated[
        list[str] | None, typer.Option(help="Pack only train, val, query or gallery.", show_default="all")
    ] = None,
    detected: Annotated[bool, typer.Option("--detected", help="CUHK03: prefer images_detected.")] = False,
    table: Annotated[str | None, typer.Option(help="CUHK03: the file that gives each image's split.")] = None,
    **options: Any,
) -> "Packed":
    """Pack Market-1501, DukeMTMC-reID, VeRi, MSMT17 or CUHK03, alone or together."""
    from shardline.writers.reid import SPLITS, pack_reid

    named = dict(text.split("=", 1) for text in source if "=" in text and not os.path.exists(text))
    if named and len(named) < len(source):
        raise UsageError("not every folder has a name of its own", "Write each as NAME=FOLDER, or none of them.")
    return pack_reid(named or source, out, splits=split or SPLITS, detected=detected, table=table, **options)
