"""Datasets, a way into the bucket that does not pass through shardline, and comparisons."""

import io
from dataclasses import dataclass
from typing import Any

import numpy as np
import PIL.Image

import shardline as sl

QUICK = {"timeout": 1, "retry_for": 1}
CROPS = {"jpg": sl.Image(48, crop="random", flip=True), "cls": int}


@dataclass
class Bucket:
    client: Any
    name: str
    prefix: str

    @property
    def url(self):
        return f"s3://{self.name}/{self.prefix}"

    def put(self, name, data):
        self.client.put_object(Bucket=self.name, Key=f"{self.prefix}/{name}", Body=data)

    def get(self, name):
        return self.client.get_object(Bucket=self.name, Key=f"{self.prefix}/{name}")["Body"].read()

    def remove(self, name):
        self.client.delete_object(Bucket=self.name, Key=f"{self.prefix}/{name}")

    def upload(self, folder, pattern="**/*"):
        for name, data in contents(folder, pattern).items():
            self.put(name, data)
        return self.url

    def names(self):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.name, Prefix=self.prefix + "/")
        keys = (item["Key"] for page in pages for item in page.get("Contents", ()))
        return sorted(key.removeprefix(self.prefix + "/") for key in keys if not key.endswith("/"))

    def contents(self):
        return {name: self.get(name) for name in self.names()}

    def uploads(self):
        return self.client.list_multipart_uploads(Bucket=self.name, Prefix=self.prefix).get("Uploads", [])


def contents(folder, pattern="**/*"):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.glob(pattern) if path.is_file()}


def size_of(folder):
    return sum(map(len, contents(folder).values()))


def photo(number):
    noise = np.random.default_rng(number).integers(0, 256, (60, 80, 3), np.uint8)
    stream = io.BytesIO()
    PIL.Image.fromarray(noise).resize((400, 300)).save(stream, "JPEG", quality=88)
    return stream.getvalue()


def write_photos(location, count, shard_size, **options):
    with sl.Writer(location, shard_size, **options) as out:
        for number in range(count):
            out.write(f"{number:05d}", {"jpg": photo(number), "cls": number % 10, "txt": f"photo {number}"})
    return location


def padded(dataset, size=32, **options):
    return dataset.batch(size).decode().pad().prefetch(to="numpy", **options)


def keys(batches):
    return [key for batch in batches for key in batch["__key__"]]


def samples(dataset):
    return [{name: value for name, value in s.items() if name not in ("__url__", "__local_path__")} for s in dataset]


def assert_same(found, expected):
    found, expected = list(found), list(expected)
    assert len(found) == len(expected) > 0
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.keys() == theirs.keys()
        for name in ours:
            np.testing.assert_array_equal(ours[name], theirs[name])


def like(remote, local):
    """Return the loader `local`, set to the shuffle window of `remote` as a resume would set it."""
    local.load_state_dict(remote.state_dict())
    return local
