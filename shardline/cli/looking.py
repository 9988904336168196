"""The commands that look at a dataset. Their work is in other files, which load only when it is asked for."""

from typing import Annotated

import typer

from shardline.cli.display import as_json, counted, examples, printable
from shardline.cli.options import Index, Json, Sources, StorageOption, Where, opened, storage_options
from shardline.errors import UsageError

app = typer.Typer()


@app.command(
    epilog=examples(
        "shardline info data/train",
        "shardline info 's3://bucket/train-{0000..1023}.tar' --shards 4 --json",
        "shardline info data/train --snippet > train.py",
    )
)
def info(
    source: Sources,
    shards: Annotated[int | None, typer.Option(min=1, help="Look at only this many.", show_default="all")] = None,
    snippet: Annotated[bool, typer.Option("--snippet", help="Print only the Python that loads it.")] = False,
    json: Json = False,
    index: Index = None,
    storage_option: StorageOption = None,
) -> None:
    """Show what a dataset holds, and the Python that loads it."""
    from shardline.cli.info import describe, opening

    options, form = storage_options(storage_option), "json" if json else "snippet" if snippet else "text"
    typer.echo(describe(opened(source, index, options), opening(source, index, options), shards, form))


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


@app.command(
    epilog=examples(
        "shardline preview data/train --out train.html",
        "shardline preview s3://bucket/coco --out crowded.html --where 'boxes.npy.length > 30' -n 100",
    )
)
def preview(
    source: Sources,
    out: Annotated[str, typer.Option(help="The HTML file to write, on disk or in a bucket.")],
    where: Where = None,
    limit: Annotated[int, typer.Option("--limit", "-n", min=1, max=2000, help="How many samples to show.")] = 48,
    shuffle: Annotated[bool, typer.Option(help="Show random samples, or the first.")] = True,
    seed: Annotated[int, typer.Option(help="The seed of that choice.")] = 0,
    json: Json = False,
    index: Index = None,
    storage_option: StorageOption = None,
) -> None:
    """Write one web page with some samples and the dataset's plots."""
    from shardline.cli.preview import page
    from shardline.storage import urls

    target = urls.locate(out, options := storage_options(storage_option))
    if not target.name.lower().endswith((".html", ".htm")):
        raise UsageError(f"{target!r} would be replaced by a web page", "Give --out a name that ends in .html.")
    html, samples = page(opened(source, index, options, where), limit, seed if shuffle else None, where)
    target.write(data := html.encode())
    facts = {"out": str(target), "samples": samples, "bytes": len(data)}
    typer.echo(as_json(facts) if json else printable(f"Wrote {counted(samples, 'sample')} to {target}."))


@app.command(
    epilog=examples("shardline bench data/train", "shardline bench s3://bucket/train --seconds 60 --batch-size 256")
)
def bench(
    source: Sources,
    seconds: Annotated[float, typer.Option(min=0.1, max=86_400, help="How long to run, after the first batch.")] = 10,
    batch_size: Annotated[int | None, typer.Option(min=1, help="Samples in a batch.", show_default="as info")] = None,
    workers: Annotated[int | None, typer.Option(min=1, help="Threads.", show_default="cores")] = None,
    device: Annotated[str | None, typer.Option(help="Where to deliver, such as cuda.", show_default="cpu")] = None,
    cache: Annotated[bool, typer.Option("--cache", help="Keep and reuse downloads, as training does.")] = False,
    json: Json = False,
    index: Index = None,
    storage_option: StorageOption = None,
) -> None:
    """Measure how fast a dataset loads here, and say what to change."""
    from shardline.cli.bench import measure, report
    from shardline.storage.urls import is_remote

    downloads = not cache and any(map(is_remote, source))
    dataset = opened(source, index, storage_options(storage_option), cache=False if downloads else None)
    typer.echo(report(measure(dataset, seconds, batch_size, workers, device), json))
