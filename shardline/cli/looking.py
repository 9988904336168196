"""The commands that look at a dataset. Their work is in other files, which load only when it is asked for."""

from typing import Annotated

import typer

from shardline.cli.display import examples
from shardline.cli.options import Index, Sources, StorageOption, Where, opened, storage_options

app = typer.Typer()


@app.command(
    epilog=examples(
        "shardline ls data/train --long --limit 5",
        """shardline ls data/train --where "cls == 'tench' and jpg.width < 100" --column path""",
        "shardline ls s3://bucket/train --where 'txt.bytes is None' --count",
    )
)
def ls(
    source: Sources,
    where: Where = None,
    column: Annotated[list[str] | None, typer.Option("--column", "-c", help="Print this column too.")] = None,
    long: Annotated[bool, typer.Option("--long", "-l", help="Print the shard, members and columns too.")] = False,
    limit: Annotated[int | None, typer.Option("--limit", "-n", min=0, help="Stop after this many.")] = None,
    count: Annotated[bool, typer.Option("--count", help="Print only how many there are.")] = False,
    json: Annotated[bool, typer.Option("--json", help="Print a line of JSON for each sample.")] = False,
    index: Index = None,
    storage_option: StorageOption = None,
) -> None:
    """List the samples' keys, from the index."""
    from shardline.cli.listing import list_samples
    from shardline.pipelines.browsing import selection_of

    selection = selection_of(opened(source, index, storage_options(storage_option), where), counted=count)
    if count:
        typer.echo(len(selection) if limit is None else min(len(selection), limit))
    else:
        list_samples(selection, column or [], long, json, limit)


@app.command(
    epilog=examples(
        "shardline cat data/train n01440764/10026 jpg > fish.jpg", "shardline cat s3://bucket/train 000123.json"
    )
)
def cat(
    source: Annotated[str, typer.Argument(help="A folder, tar file or pattern, on disk or by URL.")],
    key: Annotated[str, typer.Argument(help="The sample's key, or KEY.MEMBER.")],
    member: Annotated[str | None, typer.Argument(help="Such as jpg. Not needed if there is only one.")] = None,
    nth: Annotated[int, typer.Option(min=1, help="Which sample to take where the key repeats.")] = 1,
    index: Index = None,
    storage_option: StorageOption = None,
) -> None:
    """Print one member of one sample, and read no other."""
    from shardline.cli.listing import print_member
    from shardline.pipelines.browsing import selection_of

    print_member(selection_of(opened([source], index, storage_options(storage_option))), key, member, nth)
