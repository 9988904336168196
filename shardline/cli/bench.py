"""`shardline bench`: run the loader that `info` suggests, and say what holds it back."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

from rich.filesize import decimal

import shardline as sl
from shardline.cli.display import as_json, counted, printable, progress_bar
from shardline.cli.suggestion import Suggestion, suggest
from shardline.cli.survey import Survey
from shardline.codecs import pictures
from shardline.codecs.extensions import codec_for
from shardline.errors import UsageError
from shardline.pipelines import browsing
from shardline.pipelines.loader import MOST_WORKERS
from shardline.pipelines.stats import STAGES
from shardline.shards.catalog import Catalog
from shardline.storage.cores import usable_cores

_SURVEYED, _SCANNED = 8, 1
_MEANINGS = {
    "load": "reading members",
    "decode": "codecs, crops and resizing",
    "process": "padding and stacking",
    "transfer": "making tensors, and the copy to the device",
    "wait": "workers with nothing to do",
}
_LARGE_PHOTO = 1_000_000
_QUICK_BATCH = 0.001


@dataclass(slots=True)
class Result:
    """Rates leave out the time to the `first_batch`. `stages` are shares of the workers' time."""

    samples_per_second: float
    batches_per_second: float
    bytes_per_second: float
    first_batch: float
    samples: int
    seconds: float
    workers: int
    skipped: int
    stages: dict[str, float]
    slowest: str
    steps: list[str]
    advice: list[str] = field(default_factory=list)


def measure(dataset: sl.Dataset, seconds: float, size: int | None, workers: int | None, device: str | None) -> Result:
    catalog = browsing.selection_of(dataset).catalog
    with progress_bar("Looking at the data", "shards"):
        part = browsing.spread(dataset, _SURVEYED, _SCANNED)
    survey = Survey.of(part)
    if not survey.samples:
        raise UsageError("the dataset has no samples", "Check the source.")
    made, workers = suggest(part, survey, size, catalog.counted), workers or min(usable_cores(), MOST_WORKERS)
    # One process stands for one rank with all the data, whatever a launcher has put in the environment.
    settings = {"workers": workers, "device": device, "rank": 0, "world_size": 1, **made.options}
    with progress_bar("Measuring", "seconds") as progress, made.endless_batches(dataset).prefetch(**settings) as loader:
        asked = time.perf_counter()
        with contextlib.closing(batch for batch in loader) as batches:
            next(batches)
            began, before = time.perf_counter(), loader.stats()
            shown = -1
            for _ in batches:
                if (elapsed := time.perf_counter() - began) >= seconds:
                    break
                if int(elapsed) > shown:
                    progress(shown := int(elapsed), round(seconds))
        done = {name: value - before[name] for name, value in loader.stats().items() if name != "slowest"}

    available = max(workers * elapsed, busy := sum(done[stage] for stage in STAGES))
    stages = {**{stage: done[stage] / available for stage in STAGES}, "wait": 1 - busy / available}
    weight = sum(survey.members[name].total for name in made.members) / survey.samples
    rate = done["samples"] / elapsed
    result = Result(
        *(rate, done["batches"] / elapsed, rate * weight, began - asked, done["samples"], elapsed, workers),
        *(done["skipped"], stages, max(stages, key=stages.__getitem__), [*map(str, made.filters + made.steps)]),
    )
    result.advice = list(advise(result, survey, made, catalog))
    return result


def advise(result: Result, survey: Survey, made: Suggestion, catalog: Catalog) -> Iterator[str]:
    """Yield what would speed up the slowest stage, and what is wrong with the shards whatever that is."""
    remote = not all(shard.address.store.local for shard in catalog.shards)
    if survey.compressed:
        yield "Compressed shards must be unpacked whole. Make plain ones with `shardline pack shards`."
    elif remote and not all(shard.entry.index for shard in catalog.shards):
        yield "With no index, each shard is downloaded whole before its first sample. Run `shardline index` once."
    if result.batches_per_second * _QUICK_BATCH > 1:
        yield "A batch takes under a millisecond, which is mostly fixed cost. A larger --batch-size gives more."
        if not remote and result.slowest != "decode":
            return
    if result.slowest == "decode":
        yield from _on_decoding(survey, made)
    elif result.slowest in ("load", "wait") and remote:
        yield "Downloads hold it back. Train in the bucket's region, and give cache_size= room for the dataset."
    elif result.slowest == "load":
        yield "Reading holds it back. Keep the shards on a local SSD, and name only the members that you need."
    elif result.slowest == "process":
        yield "Building batches holds it back. Batch similar lengths with bucket(), and store smaller dtypes."
    elif result.slowest == "transfer":
        yield "Making and moving tensors holds it back. Use larger batches, and convert dtypes on the device."
    elif not survey.compressed:
        yield "The workers mostly wait for a core or for Python, so more of them will not help."
    if result.slowest != "wait" and result.workers < usable_cores():
        yield f"There are {usable_cores()} cores and only {counted(result.workers, 'worker')}. Raise --workers."
    elif result.slowest in ("decode", "process"):
        yield "That stage is work for the CPU, and every core has a worker already."


def _on_decoding(survey: Survey, made: Suggestion) -> Iterator[str]:
    for name in made.members:
        last, sizes = name.rpartition(".")[2], survey.members[name]
        sides = [tally.total / tally.present for side in pictures.COLUMNS if (tally := survey.columns.get(name + side))]
        if codec_for(name).decode is pictures.decode and len(sides) == 2:
            if pictures.FORMATS.get(last, "JPEG") != "JPEG":
                yield f"{name} is slower to decode than JPEG. If these are photos, store them as JPEG."
            elif name not in survey.seekable and sizes.total > 4096 * sizes.present:
                yield f"{name} has no seek tables, so a crop decodes the whole image. Run `shardline index --force`."
            if sides[0] * sides[1] > _LARGE_PHOTO:
                yield f"{name} is {sides[0]:,.0f} x {sides[1]:,.0f} on average. Store it nearer the size you train at."
        elif last in ("gz", "npz"):
            yield f"{name} is unpacked for each sample. Plain members, and npy for arrays, are quicker."
        elif last in ("json", "jsn", "mp", "msg", "msgpack", "cbor", "ten"):
            yield f"{name} is parsed in Python. Leave it out, or store what you need as npy members or columns."
        elif last in ("flac", "mp3", "ogg", "opus"):
            yield f"{name} is compressed audio. WAV takes more room and less time."


def report(result: Result, json: bool) -> str:
    if json:
        return as_json(asdict(result))
    rates: list[Any] = [result.samples_per_second, result.batches_per_second, decimal(int(result.bytes_per_second))]
    lines = [
        "{:,.0f} samples/s, {:,.1f} batches/s, about {}/s".format(*rates),
        f"{counted(result.samples, 'sample')} in {result.seconds:.1f} s on {counted(result.workers, 'worker')}"
        + f", {result.skipped:,} skipped" * bool(result.skipped)
        + f". The first batch took {result.first_batch:.1f} s.",
        *(f"  .{' '.join(step.split())}" for step in result.steps),
        "",
        *(f"{stage:<9}{share:>4.0%}  {_MEANINGS[stage]}" for stage, share in result.stages.items()),
        "",
        f"Slowest: {result.slowest}",
        *(f"- {advice}" for advice in result.advice),
    ]
    return "\n".join(map(printable, lines))
