"""Raw samples, as webdataset yields them."""

import sys
from collections.abc import Iterator
from typing import Any

from shardline.collators.layout import Assembly
from shardline.pipelines.loader import Loader
from shardline.pipelines.recipe import Recipe
from shardline.shards.rows import Rows


def raw(rows: Rows) -> Iterator[dict[str, Any]]:
    contents = {name: rows.contents(rows.sheet.member(name)) for name in rows.sheet.members}
    for at, key in enumerate(rows.keys()):
        url = rows.url(at)
        sample = {name: bytes(data) for name, found in contents.items() if (data := found[at]) is not None}
        yield {"__key__": key, "__url__": url, **sample, **({"__local_path__": url} if url[0] == "/" else {})}


RAW = Recipe(fields={}, assembly=Assembly({}, lambda draft: {"samples": list(raw(draft.rows))}), reads_all=True)


class Samples:
    """Each loop is one epoch of raw samples: the share of this rank, and of this `DataLoader` worker if in one."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        if "torch.utils.data" in sys.modules:
            sys.modules["torch.utils.data"].IterableDataset.register(Samples)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (sample for run in self._loader if all(run.get("__valid__", ())) for sample in run["samples"])

    __call__ = __iter__

    def set_epoch(self, epoch: int) -> None:
        """Make the next loop run `epoch`."""
        self._loader.set_epoch(epoch)
