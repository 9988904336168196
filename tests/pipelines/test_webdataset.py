"""Code that was written for webdataset keeps working, and gives what it gave."""

import gzip
import pickle

import numpy as np
import PIL.Image
import pytest
import torch
import webdataset as wds
from torch.utils.data import DataLoader

import shardline as sl
from tests.support import write_tokens

MEAN, STD = np.array([0.48, 0.46, 0.41], np.float32), np.array([0.27, 0.26, 0.28], np.float32)
COUNT = 42


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    """Shards that webdataset wrote: JPEGs and PNGs of several sizes, some grey, and every seventh with no caption."""
    folder, rng = tmp_path_factory.mktemp("theirs"), np.random.default_rng(0)
    with wds.ShardWriter(str(folder / "%d.tar"), maxcount=15, verbose=0) as out:
        for n in range(COUNT):
            picture = PIL.Image.fromarray(rng.integers(0, 256, (5, 5, 3), np.uint8)).resize((64 + 16 * (n % 3), 64))
            sample = {"__key__": f"{n:03d}", "png" if n % 4 else "jpg": picture if n % 5 else picture.convert("L")}
            out.write({**sample, "cls": n % 10, **({"txt": f"picture number {n}"} if n % 7 else {})})
    return str(folder / "{0..2}.tar")


def preprocess(picture):
    """Resize the short side to 32, take the middle and normalise, as torchvision does with Pillow."""
    picture = picture.resize((picture.width // 2, 32), PIL.Image.BILINEAR)
    left = (picture.width - 32) // 2
    pixels = np.asarray(picture.crop((left, 0, left + 32, 32)), np.float32)
    return torch.from_numpy((pixels / 255 - MEAN) / STD).permute(2, 0, 1)


def tokenize(text):
    return torch.tensor(list(text.encode().ljust(20, b"\0")))


def assert_agree(ours, theirs, atol):
    ours, theirs = list(ours), list(theirs)
    assert len(ours) == len(theirs) > 3
    for (images, labels), (their_images, their_labels) in zip(ours, theirs, strict=True):
        torch.testing.assert_close(images, their_images, atol=atol, rtol=0)
        assert torch.equal(labels, torch.as_tensor(their_labels))


# Two steps of 255 apart at most, since Pillow rounds between its two passes.
NATIVE = sl.Image(32, crop="center", mean=MEAN, std=STD, member="jpg;png;jpeg;webp"), 2.01 / 255 / STD.min()


@pytest.mark.parametrize("native", [False, True])
def test_an_image_caption_pipeline_agrees(shards, native):
    theirs = wds.DataPipeline(
        wds.SimpleShardList(shards),
        wds.split_by_node,
        wds.split_by_worker,
        wds.tarfile_to_samples(),
        wds.select(lambda sample: "txt" in sample),
        wds.decode("pilrgb"),
        wds.rename(image="jpg;png;jpeg;webp", text="txt"),
        wds.map_dict(image=preprocess, text=tokenize),
        wds.to_tuple("image", "text"),
        wds.batched(8, partial=False),
    )
    image = NATIVE[0] if native else sl.Field("pilrgb", "jpg;png;jpeg;webp")
    batches = sl.open(shards).where(lambda c: c["txt.bytes"] > 0).batch(8, drop_last=True)
    batches = batches.decode({"image": image, "text": sl.Field(member="txt")})
    batches = batches.map({"text": tokenize} if native else {"image": preprocess, "text": tokenize})
    assert_agree(batches.to_tuple("image", "text").prefetch(), theirs, NATIVE[1] * native)


@pytest.mark.parametrize("native", [False, True])
def test_a_classification_pipeline_agrees(shards, native):
    def decode(sample):
        picture = wds.imagehandler("pil")("jpg", sample.get("jpg") or sample["png"])
        return {"image": picture, "target": int(sample["cls"])}

    stages = wds.map(decode), wds.rename(image="image", target="target"), wds.map_dict(image=preprocess)
    source = wds.SimpleShardList(shards), wds.split_by_worker, wds.tarfile_to_samples()
    theirs = DataLoader(wds.DataPipeline(*source, *stages, wds.to_tuple("image", "target")), batch_size=8)
    batches = sl.open(shards).batch(8)
    if native:
        batches = batches.decode({"image": NATIVE[0], "target": sl.Field(int, "cls")})
    else:
        batches = batches.map(decode).map({"image": preprocess})
    assert_agree(batches.to_tuple("image", "target").prefetch(), theirs, NATIVE[1] * native)


def test_a_dataset_gives_webdataset_stages_the_same_samples(shards):
    theirs = list(wds.WebDataset(shards, shardshuffle=False))
    assert list(wds.DataPipeline(sl.open(shards))) == list(sl.open(shards).samples(5)) == theirs
    labels = wds.FluidWrapper(sl.open(shards)).decode("pil").to_tuple("cls")
    assert list(labels) == [(n % 10,) for n in range(COUNT)]


def test_a_bare_shuffled_dataset_is_refused_since_its_epochs_would_be_alike(shards):
    with pytest.raises(sl.UsageError, match=r"samples\(\)"):
        list(wds.DataPipeline(sl.open(shards).shuffle()))


@pytest.mark.parametrize("workers", [0, 2])
def test_ranks_and_workers_share_each_epoch_out_and_epochs_differ(shards, workers):
    sources = [sl.open(shards).shuffle().samples(4, rank=rank, world_size=2) for rank in range(2)]
    pipelines = [wds.DataPipeline(source, wds.to_tuple("__key__")) for source in sources]
    loaders = [wds.WebLoader(pipeline, batch_size=None, num_workers=workers) for pipeline in pipelines]
    first, second = ([key for loader in loaders for (key,) in loader] for _ in range(2))
    assert first != second and sorted(first) == sorted(second) == [f"{n:03d}" for n in range(COUNT)]
    for source in sources:
        source.set_epoch(0)
    assert [key for loader in loaders for (key,) in loader] == first


def test_whole_runs_give_each_rank_equal_steps_and_fillers_stay_out(tmp_path):
    dataset = sl.open(write_tokens(tmp_path, 35))
    ranks = [wds.DataPipeline(dataset.samples(4, True, rank=n, world_size=3), wds.batched(4)) for n in range(3)]
    assert [len(list(DataLoader(rank, batch_size=None))) for rank in ranks] == [2, 2, 2]
    assert sum(len(list(DataLoader(dataset.samples(1, rank=n, world_size=3)))) for n in range(3)) == 35


@pytest.mark.parametrize("spec", wds.autodecode.imagespecs)
def test_every_image_spec_decodes_as_in_webdataset(shards, spec):
    theirs = list(wds.WebDataset(shards, shardshuffle=False).decode(spec))[:4]
    ours = next(iter(sl.open(shards).batch(4).decode(spec).collate(list).prefetch(to="numpy")))
    for sample, expected in zip(ours, theirs, strict=True):
        assert sample.keys() - {"__index__"} == expected.keys() - {"__url__", "__local_path__"}
        assert all(np.array_equal(sample[name], expected[name]) for name in sample.keys() - {"__index__"})


@pytest.fixture
def odd(tmp_path):
    with sl.Writer(tmp_path) as out:
        out.write("a", {"csv.gz": gzip.compress(b"1,2"), "rev": b"}{", "pyd": [1], "cls": 3})
    return lambda *given: next(iter(sl.open(tmp_path).batch(1).decode(*given).collate(list).prefetch()))[0]


def test_handlers_are_tried_in_turn_before_the_codecs_and_nothing_is_unpickled(odd):
    def reverse(name, data):
        return wds.autodecode.Continue(".json", data[::-1]) if name == ".rev" else None

    cells = wds.handle_extension("csv", lambda data: data.split(b","))
    expected = {"__key__": "a", "__index__": 0, "csv.gz": [b"1", b"2"], "rev": {}, "cls": 3}
    for given in [(cells, reverse), (wds.Decoder([cells, reverse]),), (cells, reverse, wds.autodecode.basichandlers)]:
        assert odd(*given) == {**expected, "pyd": pickle.dumps([1], 4)}
    assert odd(["rev", "cls"], reverse) == odd({"rev": reverse, "cls": int})
    assert odd(wds.Decoder([reverse], only="rev"))["cls"] == b"3"


def test_a_failing_handler_names_the_sample_and_a_stray_argument_is_refused(odd):
    with pytest.raises(sl.DecodeError, match="key 'a', member 'rev'"):
        odd(wds.handle_extension("rev", int))
    with pytest.raises(sl.UsageError, match="'cls'"):
        odd("rev", "cls")
