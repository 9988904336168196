import gzip

import numpy as np
import pytest

import shardline as sl
from shardline.codecs import pictures
from shardline.collators.layout import Assembly
from shardline.shards import chance
from tests.cloud.data import CROPS, write_photos
from tests.codecs.photos import picture, saved

CROP = sl.Image((24, 40), "random", flip=True, mean=0.5, std=0.25, scale=(0.05, 0.5), member="jpg;png;jpg.gz")


def file_of(number):
    """Photos, small files, a turned photo and a PNG, in turn."""
    size, options = [((150, 200), {}), ((32, 32), {}), ((150, 200), {"orientation": 8}), ((9, 9), {"kind": "PNG"})][
        number % 4
    ]
    return saved(picture(*size, number), quality=95, **options)


FILES = [file_of(number) for number in range(40)]


def written(folder, members):
    with sl.Writer(folder, "200KB") as out:
        for number, own in enumerate(members):
            out.write(f"{number:03d}", {**own, "cls": number})
    return sl.open(folder)


class WithSeeds:
    def assembly(self, metadata, columns):
        return Assembly({"image": CROP}, lambda draft: {**draft.batch, "seeds": chance.draws(0, draft.seeds)})


@pytest.mark.parametrize("workers", [0, 3])
@pytest.mark.parametrize("member", ["jpg", "png", "jpg.gz"])
def test_a_batch_holds_what_each_file_gives_alone(tmp_path, workers, member):
    """With the member `jpg`, the PNGs are named so too."""
    other = gzip.compress if member.endswith("gz") else bytes
    data = written(tmp_path, [{member: other(f)} if n % 4 == 3 else {"jpg": f} for n, f in enumerate(FILES)])
    batches = list(data.shuffle(1).batch(16).collate(WithSeeds()).prefetch(workers=workers, to="numpy"))
    assert sum(len(batch["image"]) for batch in batches) == len(FILES)
    for batch in batches:
        expected = [CROP(FILES[at], seed) for at, seed in zip(batch["__index__"], batch["seeds"], strict=True)]
        assert np.array_equal(batch["image"], expected)


def test_chunks_and_map_change_no_pixel(tmp_path, monkeypatch):
    batches = written(tmp_path, [{"jpg": data} for data in FILES]).batch(40).decode({"image": CROP})
    (expected,) = batches.prefetch(workers=0, to="numpy")
    monkeypatch.setattr("shardline.pipelines.building._IMAGE_CHUNK_BYTES", 20_000)
    for stages in (batches, batches.map(lambda sample: sample)):
        (found,) = stages.prefetch(workers=2, to="numpy")
        assert np.array_equal(found["image"], expected["image"])


def test_crops_of_photos_take_no_full_decode_by_default(tmp_path, monkeypatch):
    data = written(tmp_path, [{"jpg": data} for data in FILES[::2]])
    monkeypatch.delattr(pictures, "as_stored")
    assert [len(batch["image"]) for batch in data.batch(10).decode({"image": CROP}).prefetch()] == [10, 10]


@pytest.mark.parametrize(
    ("bad", "message"),
    [({"jpg": FILES[0][:5000]}, "cut"), ({"jpg": b""}, "no image"), ({"jpg": b"<html>"}, "html"), ({}, "missing")],
)
def test_a_bad_image_is_named_or_skipped(tmp_path, bad, message):
    members = [{"jpg": data} for data in FILES]
    sound = written(tmp_path / "sound", members).batch(20).decode({"image": CROP}).prefetch(to="numpy")
    members[5] = bad
    batches = written(tmp_path / "bad", members).batch(20).decode({"image": CROP})
    with pytest.raises(sl.ShardlineError, match=message) as caught:
        list(batches.prefetch())
    assert caught.value.key == "005" and caught.value.shard.endswith(".tar") and "jpg" in caught.value.member
    found = np.concatenate([batch["image"] for batch in batches.prefetch(on_error="skip", to="numpy")])
    assert np.array_equal(found, np.delete(np.concatenate([batch["image"] for batch in sound]), 5, axis=0))


def test_images_of_their_own_size_are_padded(tmp_path):
    data = written(tmp_path, [{"jpg": saved(picture(height, 12))} for height in (5, 9)])
    (batch,) = data.batch(2).decode({"jpg": sl.Image(layout="HWC")}).pad().prefetch(to="numpy")
    assert batch["jpg"].shape == (2, 9, 12, 3) and batch["jpg_lengths"].tolist() == [5, 9]
    assert np.array_equal(batch["jpg"][0, :5], pictures.decode(data[0]["jpg"]))


def test_indexing_again_can_drop_and_restore_the_seek_tables(tmp_path):
    write_photos(tmp_path, 3, "1GB")
    for tables in (False, True):
        (entry,) = sl.index_shards(tmp_path, force=True, seek_tables=tables)
        assert bool(entry.annex) == tables
        assert len(next(iter(sl.open(tmp_path).batch(3).decode(CROPS).prefetch(to="numpy")))["jpg"]) == 3
