"""Delivery to torch's devices. The `meta` device takes the same path as a GPU, but for streams and pinned memory."""

import numpy as np
import pytest
import torch

import shardline as sl
from shardline.pipelines import delivery
from tests.vision_support import picture, written

SCALED = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
each_device = pytest.mark.parametrize("device", ["meta", pytest.param("cuda", marks=needs_gpu)])


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return written(tmp_path_factory.mktemp("photos"), ({"jpg": picture(at), "cls": at} for at in range(48))).batch(4)


@pytest.fixture
def copies(monkeypatch):
    """Record each batch tensor that is sent from the host: its dtype, whether it is pinned, and the stream."""
    seen, move = [], torch.Tensor.to

    def watched(tensor, *arguments, **options):
        if tensor.is_cpu and tensor.ndim == 4 and isinstance(arguments[0], torch.device):
            cuda = arguments[0].type == "cuda"
            seen.append((tensor.dtype, cuda and tensor.is_pinned(), cuda and torch.cuda.current_stream()))
        return move(tensor, *arguments, **options)

    monkeypatch.setattr(torch.Tensor, "to", watched)
    return seen


@pytest.mark.parametrize("layout", ["CHW", "HWC"])
@pytest.mark.parametrize(
    "options",
    [
        SCALED,
        {**SCALED, "dtype": "float16"},
        {**SCALED, "dtype": "float64", "channels": "BGR"},
        {"multiplier": (1, 2, 3), "offset": -128},
        {"dtype": "float32", "channels": "L"},
    ],
)
def test_normalising_late_gives_the_levels_of_the_cpu(layout, options):
    image = sl.Image(16, layout=layout, **options)
    pixels = torch.arange(256, dtype=torch.uint8).view(1, 1, 16, 16).repeat(2, len(image.channels), 1, 1)
    late = delivery.normalise(pixels if layout == "CHW" else pixels.permute(0, 2, 3, 1).contiguous(), image)
    assert late.is_contiguous() and late.numpy().dtype == image.levels.dtype
    levels = (late if layout == "CHW" else late.permute(0, 3, 1, 2))[1].reshape(-1, 256)
    np.testing.assert_allclose(levels, image.levels, rtol=0, atol=4 * np.finfo(image.levels.dtype).eps)


@each_device
@pytest.mark.parametrize("names", [None, ("jpg", "cls")])
def test_images_cross_as_uint8_and_arrive_as_floats(device, names, photos, copies):
    batches = photos.decode({"jpg": sl.Image(96, dtype="float16", **SCALED), "cls": int})
    batch = next(iter((batches.to_tuple(*names) if names else batches).prefetch(device=device)))
    images, labels = batch if names else (batch["jpg"], batch["cls"])
    assert (images.dtype, images.shape) == (torch.float16, (4, 3, 96, 96))
    assert images.device.type == labels.device.type == device and {copy[0] for copy in copies} == {torch.uint8}
    assert names or (batch["__index__"].tolist() == [0, 1, 2, 3] and batch["__key__"][0] == "000")


@each_device
@pytest.mark.parametrize("stage", ["map", "map_batch", "pad"])
def test_images_that_a_stage_touches_are_normalised_before_it(device, stage, photos, copies):
    batches = photos.decode({"jpg": sl.Image(32, **SCALED)})
    batches = getattr(batches, stage)({"jpg": sl.Pad(axis=-1, to=40)} if stage == "pad" else lambda value: value)
    assert next(iter(batches.prefetch(device=device)))["jpg"].dtype == torch.float32
    assert {copy[0] for copy in copies} == {torch.float32}


@pytest.mark.parametrize("options", [{"device": "cuda:99"}, {"device": "abacus"}, {"device": "cpu", "to": "numpy"}])
def test_a_device_that_cannot_be_used_is_refused_at_once(options, photos):
    with pytest.raises(sl.UsageError):
        photos.prefetch(**options)


@needs_gpu
def test_cuda_copies_come_from_pinned_memory_on_side_streams(photos, copies):
    batches = photos.decode({"jpg": sl.Image(96, crop="random", flip=True, **SCALED)})
    for sent, kept in zip(batches.prefetch(device="cuda"), batches.prefetch(), strict=True):
        torch.testing.assert_close(sent["jpg"].cpu(), kept["jpg"])
    assert len(copies) == 12 and all(pinned and stream != torch.cuda.default_stream() for _, pinned, stream in copies)


@needs_gpu
def test_no_host_buffer_is_reused_before_its_copy_ends(photos, monkeypatch):
    batches, move = photos.decode({"jpg": sl.Image(96)}), torch.Tensor.to
    expected = [batch["jpg"] for batch in batches.prefetch()]

    def delayed(tensor, *arguments, **options):
        torch.cuda._sleep(20_000_000)
        return move(tensor, *arguments, **options)

    monkeypatch.setattr(torch.Tensor, "to", delayed)
    sent = [batch["jpg"] for batch in batches.prefetch(device="cuda", workers=2)]
    torch.cuda.synchronize()
    assert all(torch.equal(a.cpu(), b) for a, b in zip(sent, expected, strict=True))


@needs_gpu
def test_no_device_memory_is_reused_before_the_callers_kernels_end(photos):
    batches, sums = photos.decode({"jpg": sl.Image(96)}), []
    for batch in batches.prefetch(device="cuda", workers=1, depth=1):
        torch.cuda._sleep(50_000_000)
        sums.append(batch["jpg"].sum())
    assert list(map(int, sums)) == [int(batch["jpg"].sum()) for batch in batches.prefetch()]
