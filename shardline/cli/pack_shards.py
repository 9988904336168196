"""`shardline pack shards`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

import shardline as sl
from shardline.cli.options import Index, Sources, Where, opened
from shardline.cli.packing import Out, kind
from shardline.errors import UsageError

if TYPE_CHECKING:
    from shardline.writers.packing import Packed


@kind(
    "shardline pack shards 'crawl/{00000..00099}.tar' extra data/all --shuffle --shard-size 1GB",
    "shardline pack shards data/all data/large --where 'jpg.width >= 512'",
    "shardline pack shards data/speech data/folds --split train=0.9 --split val=0.1 --together speaker",
)
def shards(
    source: Sources,
    out: Out,
    where: Where = None,
    shuffle: Annotated[bool, typer.Option("--shuffle", help="Store in a random order over all shards.")] = False,
    seed: Annotated[int, typer.Option(help="The seed of that order, and of the split.")] = 0,
    split: Annotated[
        list[str] | None, typer.Option(metavar="NAME=SHARE", help="Put a random share in OUT/NAME. Give one for each.")
    ] = None,
    together: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Keep samples with one value of it in one share.")
    ] = None,
    split_by: Annotated[str | None, typer.Option(metavar="COLUMN", help="Put each value in OUT/VALUE.")] = None,
    scratch: Annotated[str | None, typer.Option(help="A folder with room for a copy, for --shuffle.")] = None,
    index: Index = None,
    **options: Any,
) -> "Packed":
    """Reshard, merge, filter, split or shuffle existing shards."""
    if split and split_by:
        raise UsageError("--split and --split-by do not go together", "To keep groups in one share, use --together.")
    parts = _shares(split) if split else split_by
    dataset = opened(source, index, options["storage_options"], where)
    return sl.pack_shards(
        dataset, out, shuffle=shuffle, seed=seed, split=parts, together=together, scratch=scratch, **options
    )


def _shares(given: list[str]) -> dict[str, float]:
    remedy = "Name each split once, as in --split train=0.9 --split val=0.1."
    try:
        shares = {name: float(share) for name, _, share in (text.partition("=") for text in given)}
    except ValueError:
        raise UsageError(f"not all of {given} are NAME=SHARE", remedy) from None
    if len(shares) < max(len(given), 2):
        raise UsageError(f"{given} do not name two or more different splits", remedy)
    return shares
