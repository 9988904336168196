"""How much of a dataset is shuffled together, given where its shards lie."""

from shardline.pipelines.plans.order import WHOLE_DATASET_ROWS, Window
from shardline.shards.catalog import SCANS_AT_ONCE, Catalog

MOST_FETCHED_ROWS = 1 << 14

_IN_PLACE_BYTES = 1 << 30
_FETCHED_BYTES = 256 << 20
_FETCHED_TRACKS = 16
_LEAST_ROWS = 1 << 10
_ROWS_WHEN_UNKNOWN = 1 << 11


def default_window(catalog: Catalog, size: int | None) -> Window:
    """Return the window of `size` samples, or of as many as suit the shards.

    A fetched window lies in memory. Shards that come only whole lie on disk meanwhile, so few are read side by side.
    """
    rows = max(int(catalog.starts[-1]), 1)
    if catalog.in_place and size is None and rows <= WHOLE_DATASET_ROWS:
        return Window(0, 1)
    stored = sum(shard.entry.unpacked or shard.entry.bytes for shard in catalog.shards)
    if catalog.in_place:
        tracks = min(max(WHOLE_DATASET_ROWS * len(catalog.shards) // rows, 4), 64)
        return Window(size or min(max(_IN_PLACE_BYTES * rows // stored, _LEAST_ROWS), 1 << 18), tracks)
    fitting = (
        min(_FETCHED_BYTES * rows // stored, MOST_FETCHED_ROWS) if stored and catalog.counted else _ROWS_WHEN_UNKNOWN
    )
    if catalog.seekable:
        return Window(size or max(fitting, _LEAST_ROWS), _FETCHED_TRACKS)
    return Window(size or max(fitting, 4 * SCANS_AT_ONCE), SCANS_AT_ONCE)
