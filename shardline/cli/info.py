"""`shardline info`."""

import re
import sys
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

from rich.cells import cell_len, set_cell_size
from rich.filesize import decimal

import shardline as sl
from shardline.cli.calls import Call, Code, call
from shardline.cli.display import as_json, counted, printable, summary
from shardline.cli.suggestion import suggest
from shardline.cli.survey import MEASURES, Plot, Survey, Tally
from shardline.pipelines import browsing

_MAY_HOLD_A_SECRET = re.compile(r"pipe:|https?://[^/]*@|://[^/]*:[^/]*@|://.*\?.*=", re.IGNORECASE)
_PUBLIC_OPTIONS = ("anonymous", "anon", "endpoint", "endpoint_url", "region", "profile", "timeout", "retry_for")
_BAR = 30
_WIDEST_CELL = 70


def opening(source: list[str], index: str | None, options: dict[str, Any]) -> Call:
    """Return the call that opens what the user named. What may be a credential is left to the environment."""

    def hidden(variable: str, value: Any, public: bool = True) -> Any:
        safe = public and not _MAY_HOLD_A_SECRET.search(str(value))
        return value if safe else Code(f'os.environ["{re.sub("[^A-Z0-9]", "_", variable.upper())}"]')

    parts = [hidden("source" + f"_{at}" * (at > 1), part) for at, part in enumerate(source, 1)]
    settings = {name: hidden(name, value, name in _PUBLIC_OPTIONS) for name, value in options.items()}
    given = {"index": index and hidden("index", index), "storage_options": settings}
    return call("open", parts if len(parts) > 1 else parts[0], **{name: v for name, v in given.items() if v})


def describe(dataset: sl.Dataset, opened: Call, shards: int | None, form: str) -> str:
    """Return the report as "text" or "json", or only its "snippet"."""
    everything = len(browsing.selection_of(dataset).counts)
    part = browsing.spread(dataset, shards, shards) if shards else dataset
    survey = Survey.of(part)
    buckets = browsing.selection_of(dataset).catalog.counted
    snippet = suggest(part, survey, buckets=buckets).code(opened) if survey.samples else ""
    if form == "snippet":
        return snippet.rstrip()
    if form == "json":
        return as_json({**_facts(survey), "all_shards": everything, "snippet": snippet})
    head = summary(survey.samples, survey.shards, survey.bytes)
    sections = [[head + f", out of {counted(everything, 'shard')}" * (everything > survey.shards)]]
    sections += [list(_aligned(rows)) for rows in tables(survey) if len(rows) > 1]
    sections += [list(_plotted(plot)) for plot in survey.plots()]
    return "\n\n".join(["\n".join(lines) for lines in sections] + [snippet]).rstrip()


def tables(survey: Survey) -> list[list[Sequence[str]]]:
    """Return the tables of members, columns and metadata, each with its header first."""
    members: list[Sequence[str]] = [("Member", "Samples", "Total", "Mean", "Largest")]
    for name, sizes in survey.members.items():
        amounts = (decimal(round(size)) for size in (sizes.total, sizes.total / sizes.present, sizes.high))
        members.append((name, f"{sizes.present:,}", *amounts))
    columns: list[Sequence[str]] = [("Column", "Samples", "Type", "Values")]
    columns += ((name, f"{tally.present:,}", tally.kind, str(tally)) for name, tally in survey.columns.items())
    metadata: list[Sequence[str]] = [("Metadata", "Value")]
    for name, value in survey.metadata.items():
        text = f"{len(value):,}: {', '.join(map(str, value[:20]))}" if isinstance(value, list) else str(value)
        metadata.append((name, textwrap.shorten(text[:1000], _WIDEST_CELL, placeholder=" ...")))
    return [members, columns, metadata]


def _facts(survey: Survey) -> dict[str, Any]:
    members = {
        name: {"samples": sizes.present, "bytes": round(sizes.total), "smallest": sizes.low, "largest": sizes.high}
        for name, sizes in survey.members.items()
    }
    columns = {name: _column(name, tally) for name, tally in survey.columns.items()}
    totals = {"samples": survey.samples, "shards": survey.shards, "bytes": survey.bytes}
    labels = {"labels": {"samples": survey.labelled, "counts": survey.labels}} if survey.labelled else {}
    return {**totals, "members": members, "columns": columns, **labels, "metadata": dict(survey.metadata)}


def _column(name: str, tally: Tally) -> dict[str, Any]:
    facts: dict[str, Any] = {"type": tally.kind, "samples": tally.present}
    if tally.low is not None and tally.kind != "mixed":
        facts.update(min=tally.low, max=tally.high)
        facts.update({} if tally.kind == "shape" else {"mean": tally.total / tally.present})
    if tally.kind == "int":
        facts["histogram"] = tally.histogram()
    if tally.exact and not name.endswith(MEASURES):
        facts["counts"] = dict(sorted(tally.exact.items()))
    return facts


def _aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    cells = [list(map(printable, row)) for row in rows]
    widths = [min(max(map(cell_len, column)), _WIDEST_CELL) for column in zip(*cells, strict=True)]
    for row in cells:
        yield "  ".join(map(set_cell_size, row, widths)).rstrip()


def _plotted(plot: Plot) -> Iterator[str]:
    most = max(count for _, count in plot.bars)
    digits, block = len(f"{most:,}"), "█" if "utf" in (sys.stdout.encoding or "").lower() else "#"
    rows = [("", label, f"{count:>{digits},}", block * -(-count * _BAR // most)) for label, count in plot.bars]
    yield printable(plot.title)
    yield from _aligned(rows)
