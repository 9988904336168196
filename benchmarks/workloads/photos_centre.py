"""JPEG photos to the centre crops of evaluation."""

from benchmarks import imaging
from benchmarks.images import Recipe
from benchmarks.workloads import photos

RECIPE = Recipe((224, 224), "center", flip=False, batch=64, resize=256)
WORKLOAD = imaging.workload(RECIPE, photos.origin, photos.samples, count=photos.WORKLOAD.count, target=1.5)
