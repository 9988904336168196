import tracemalloc

import numpy as np
import pytest
import torch

import shardline as sl
from tests.sequence_files import VIDEOS, batches_of, write_videos


def packed(folder, videos=VIDEOS):
    sl.pack_segmentation(write_videos(folder / "source", videos), folder / "out")
    return sl.open(folder / "out")


def test_the_worked_example(tmp_path):
    batches = packed(tmp_path).batch(2).collate(sl.collators.Segmentation(sample_rate=2))
    [(features, targets, mask)] = batches.to_tuple("features", "targets", "mask").prefetch()
    assert features.tolist() == [[[1, 3, 5], [6, 8, 10]], [[11, 13, 0], [14, 16, 0]]]
    assert targets.tolist() == [[0, 1, 2], [2, 1, -100]]
    assert mask.tolist() == [[[1, 1, 1]] * 3, [[1, 1, 0]] * 3]
    assert (features.dtype, targets.dtype, mask.dtype) == (torch.float32, torch.int64, torch.float32)


@pytest.mark.parametrize("rate", [1, 2, 3, 15, 2**62])
def test_any_videos_equal_their_files_cut_and_sliced(tmp_path, rate):
    rng, videos = np.random.default_rng(rate), {}
    for at in range(10):
        frames, dtype = int(3000 ** rng.random()), rng.choice(["<f4", "<f4", ">f4", "f8", "f2", "i2"])
        features = np.asarray(100 * rng.random((300, frames)), dtype, order=rng.choice(["C", "F"]))
        videos[f"v{at}"] = features, rng.choice(list("abc"), max(frames + rng.integers(-2, 3), 1))
    loader = packed(tmp_path, videos).shuffle().batch(4).collate(sl.collators.Segmentation(rate)).prefetch(to="numpy")
    for batch in [*loader, *loader]:
        lengths = []
        for at, key in enumerate(batch["__key__"]):
            features, labels = videos[key]
            kept = list(range(0, min(features.shape[1], len(labels)), rate))
            tail = batch["targets"].shape[1] - len(kept)
            assert (batch["features"][at] == np.pad(np.float32(features[:, kept]), [(0, 0), (0, tail)])).all()
            assert batch["targets"][at].tolist() == ["abc".index(label) for label in labels[kept]] + [-100] * tail
            assert batch["mask"][at].tolist() == [[1] * len(kept) + [0] * tail] * 3
            lengths.append(len(kept))
        assert batch["targets"].shape[1] == max(lengths)


@pytest.mark.parametrize("rate", [1, 2])
def test_a_large_video_takes_no_memory_but_its_batch(tmp_path, rate):
    data = packed(tmp_path, {"long": (np.ones((2048, 4000), np.float32), "a" * 4000)})
    # With threads, the next epoch's first batch would be counted too.
    batches_of(data.batch(1), sl.collators.Segmentation(rate), workers=0)
    tracemalloc.start()
    try:
        [batch] = batches_of(data.batch(1), sl.collators.Segmentation(rate), workers=0)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert batch["features"].all() and batch["features"].nbytes < peak < 1.3 * batch["features"].nbytes


@pytest.mark.parametrize(
    ("members", "blamed"),
    [
        ({"features.npy": np.ones((2, 4), np.float16)}, "labels.npy"),
        ({"features.npy": np.ones((3, 4), np.float16), "labels.npy": np.zeros(4, np.int8)}, "features.npy"),
        ({"features.npy": np.ones((2, 4), np.float16), "labels.npy": np.zeros(5, np.int8)}, "labels.npy"),
    ],
)
def test_hand_written_videos_are_converted_and_a_bad_one_is_named(tmp_path, members, blamed):
    with sl.Writer(tmp_path, metadata={"classes": ["a"]}) as out:
        out.write("good", {"features.npy": np.ones((2, 3), np.float16), "labels.npy": np.zeros(3, np.int8)})
        out.write("bad", members)
    with pytest.raises(sl.DecodeError, match=f"key 'bad', member '{blamed}'"):
        batches_of(sl.open(tmp_path).batch(2), sl.collators.Segmentation())
    [batch] = batches_of(sl.open(tmp_path).batch(2), sl.collators.Segmentation(), on_error="skip")
    assert (batch["__key__"], batch["features"].dtype, batch["targets"].dtype) == (["good"], np.float32, np.int64)


def test_bad_settings_are_refused():
    with pytest.raises(sl.UsageError, match="sample_rate is 0"):
        sl.collators.Segmentation(0)
    with pytest.raises(sl.UsageError, match="needs `classes`"):
        sl.collators.Segmentation().assembly({}, {})
