"""JPEGs of the size and number of CIFAR's images."""

from benchmarks import thumbnails

WORKLOAD = thumbnails.workload(32, 32, quality=95, count=50_000)
