"""`shardline preview`: one HTML page that needs no other file, no network and no script."""

import importlib.resources
from collections.abc import Iterator, Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

import shardline as sl
from shardline.cli.cards import Cards
from shardline.cli.display import counted, progress_bar, summary
from shardline.cli.info import tables
from shardline.cli.markup import tag
from shardline.cli.options import class_names
from shardline.cli.survey import Plot, Survey
from shardline.errors import UsageError
from shardline.pipelines import browsing
from shardline.pipelines.plans.selection import Selection
from shardline.shards import chance
from shardline.shards.catalog import Wanted
from shardline.shards.native import Ints

SURVEYED, SCANNED = 64, 2
LARGEST_PAGE = 100_000_000

_POLICY = "default-src 'none'; img-src data:; media-src data:; style-src 'unsafe-inline'"


def page(dataset: sl.Dataset, count: int, seed: int | None, where: str | None) -> tuple[str, int]:
    """Return a page of `count` samples (random ones, or with no `seed` the first), and how many it has."""
    whole = browsing.selection_of(dataset)
    with progress_bar("Looking at the data", "shards"):
        selection = browsing.selection_of(part := browsing.spread(dataset, SURVEYED, SCANNED))
    if not len(selection):
        raise UsageError("there are no samples to show", "Check the source and the filter.")
    survey = Survey.of(part)
    # Where every shard is counted, samples can come from those outside the survey too.
    among = whole if whole.catalog.counted and all(shard.entry.index for shard in whole.catalog.shards) else selection
    positions = np.arange(min(count, len(among)))
    if seed is not None:
        positions = np.sort(chance.permuted(chance.key_of("preview", seed), positions, len(among)))

    cards, shards = list(_cards(among, positions, survey)), whole.catalog.shards
    first = shards[0].address
    title = first.name if len(shards) == 1 and not first.name.startswith("shard-") else first.parent.name
    size = sum(shard.entry.bytes for shard in shards)
    totals = summary(len(whole), len(shards), size) if whole.catalog.counted else counted(len(shards), "shard")
    partial = f"From {survey.shards:,} of the shards, with {counted(survey.samples, 'sample')}."
    how = ", from the start" if seed is None else ", chosen at random"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        tag("style", importlib.resources.files(__package__).joinpath("preview.css").read_text("utf-8")),
    )
    body = tag(
        "body",
        tag(
            "header", tag("h1", title), tag("p", totals, [tag("span", " where ", tag("code", where))] if where else [])
        ),
        [tag("p.note", partial)] * (survey.shards < len(shards)),
        tag("section.plots", map(_plot, survey.plots())),
        tag("details", tag("summary", "Members, columns and metadata"), tag("div.tables", _tables(survey))),
        tag("h2", counted(len(cards), "sample"), how * (len(cards) < len(among))),
        tag("main", cards),
    )
    html = ElementTree.tostring(tag("html", head, body, lang="en"), "unicode", method="html")
    return f"<!doctype html>\n{html}\n", len(cards)


def _cards(selection: Selection, positions: Ints, survey: Survey) -> Iterator[Element]:
    words = survey.metadata.get("vocabulary")
    make, done, size = Cards(class_names(survey.metadata), words if isinstance(words, list) else []), 0, 0
    with progress_bar("Drawing", "samples") as progress:
        for rows, samples in browsing.read(selection, positions, Wanted(frozenset(survey.columns), None)):
            table = rows.sheet.table.take(rows.at)
            own = table.drop_columns(list(browsing.derived_columns(table.column_names) & set(table.column_names)))
            for at, (key, members) in enumerate(zip(rows.keys(), samples, strict=True)):
                yield (card := make(key, members, {name: own[name][at].as_py() for name in own.column_names}))
                if (size := size + sum(len(part.get("src", "")) for part in card.iter())) > LARGEST_PAGE:
                    return
                progress(done := done + 1, len(positions))


def _tables(survey: Survey) -> Iterator[Element]:
    def row(cell: str, texts: Sequence[str]) -> Element:
        return tag("tr", (tag(cell, text) for text in texts))

    return (tag("table", row("th", head), (row("td", own) for own in rows)) for head, *rows in tables(survey) if rows)


def _plot(plot: Plot) -> Element:
    most = max(count for _, count in plot.bars)
    bars = (
        tag(
            "div.bar",
            tag("span.label", label.partition(" to ")[0] if plot.ordered else label),
            tag("span.track", tag("i", style=f"--share:{count / most:.2%}") if count else ""),
            tag("span.count", _short(count) if plot.ordered else f"{count:,}"),
            title=f"{label}: {counted(count, 'sample')}",
        )
        for label, count in plot.bars
    )
    return tag("figure.plot", tag("figcaption", plot.title), tag("div.columns" if plot.ordered else "div.rows", bars))


def _short(count: int) -> str:
    """Return a count that fits above a narrow bar."""
    scale, unit = next(pair for pair in ((1, ""), (1e3, "k"), (1e6, "M"), (1e9, "G")) if count < 999.5 * pair[0])
    return f"{count / scale:.{2 if unit and count < 99.5 * scale else 3}g}{unit}"
