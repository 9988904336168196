"""JPEGs of the size of Market-1501's images."""

from benchmarks import thumbnails

WORKLOAD = thumbnails.workload(64, 128, quality=75, count=25_000)
