import gc

import jax
import numpy as np
import pytest
import tensorflow as tf

import shardline as sl
from tests.support import python, write_tokens
from tests.vision_support import written

KINDS = {"tensorflow": tf.Tensor, "jax": jax.Array}
each_library = pytest.mark.parametrize("to", KINDS)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    samples = ({"npy": np.full((128, 128), at, np.float32), "cls": at} for at in range(120))
    return written(tmp_path_factory.mktemp("large"), samples).batch(2).decode()


def delivered(batches, to, made, **options):
    return next(iter(batches.map_batch(lambda batch: made).prefetch(to=to, **options)))


@each_library
def test_batches_equal_numpys_and_serve_compiled_functions(to, tmp_path):
    batches = sl.open(write_tokens(tmp_path, 20)).shuffle(0).batch(8).decode().pad()
    double = {"tensorflow": tf.function, "jax": jax.jit}[to](lambda x: x + x)
    for batch, plain in zip(batches.prefetch(to=to), batches.prefetch(to="numpy"), strict=True):
        assert batch.pop("__key__") == plain.pop("__key__") and batch.keys() == plain.keys()
        for name, value in batch.items():
            assert isinstance(value, KINDS[to]) and np.array_equal(double(value), 2 * plain[name])


@each_library
def test_the_batchs_memory_is_used_as_it_is(to, large):
    addresses = []
    batches = large.map_batch(lambda batch: addresses.append(batch["npy"].ctypes.data) or batch)
    value = next(iter(batches.prefetch(to=to, workers=0)))["npy"]
    assert (value.unsafe_buffer_pointer() if to == "jax" else np.asarray(memoryview(value)).ctypes.data) == addresses[0]


@each_library
def test_held_batches_are_never_overwritten_and_dropped_ones_give_their_memory_back(to, large):
    addresses = []
    batches = large.map_batch(lambda batch: addresses.append(batch["npy"].ctypes.data) or batch).to_tuple("npy")
    held = [value for at, (value,) in enumerate(batches.prefetch(to=to, depth=2)) if at % 10 == 0]
    gc.collect()
    assert [np.unique(value).tolist() for value in held] == [[at, at + 1] for at in range(0, 120, 20)]
    assert len(set(addresses)) < 30


@each_library
def test_arrays_of_any_form_arrive(to, large):
    import torch

    base = np.arange(4096, dtype=np.float32)
    made = {name: base[:5].astype(name) for name in ("bool", "uint8", "uint16", "int32", "float16", "complex64", ">f4")}
    made |= {f"at {at}": base[at:] for at in range(17)}
    made |= {"strided": base[::-2], "fixed": np.broadcast_to(base, 4096), "empty": base[:0], "one": np.array(2.0)}
    made |= {"torch": torch.arange(3)}
    batch = delivered(large, to, {**made, "names": np.array(["a"]), "nested": [(base, "b")]})
    for name, value in made.items():
        assert isinstance(batch[name], KINDS[to]) and np.array_equal(batch[name], value), name
        assert name in ("bool", "uint16") or np.array_equal(batch[name] * batch[name], np.square(np.asarray(value)))
    assert batch["names"].tolist() == ["a"] and isinstance(batch["nested"][0][0], KINDS[to])


@pytest.mark.parametrize("value", [np.int64(2**31), np.int64(-(2**31) - 1), np.uint64(2**32), np.float64(1e39)])
def test_wide_numbers_are_kept_or_refused(value, large):
    made = {"ids": np.array([1, value], value.dtype)}
    assert delivered(large, "tensorflow", made)["ids"].numpy()[1] == value
    with pytest.raises(sl.StageError, match=r"'ids'.*does not fit.*jax_enable_x64"):
        delivered(large, "jax", made)
    jax.config.update("jax_enable_x64", True)
    try:
        assert np.asarray(delivered(large, "jax", made)["ids"])[1] == value
    finally:
        jax.config.update("jax_enable_x64", False)


@pytest.mark.parametrize(("to", "device"), [("tensorflow", "/CPU:0"), ("jax", "cpu"), ("jax", jax.devices("cpu")[0])])
def test_devices(to, device, large):
    assert np.array_equal(delivered(large, to, {"x": np.ones(3)}, device=device)["x"], [1, 1, 1])
    with pytest.raises(sl.UsageError, match="cannot be used"):
        large.prefetch(to=to, device="GPU:99")


def test_a_jax_sharding_spreads_the_batch_over_devices(tmp_path):
    code = f"""import jax, shardline as sl
sharding = jax.NamedSharding(jax.sharding.Mesh(jax.devices("cpu"), "batch"), jax.sharding.PartitionSpec("batch"))
for batch in sl.open({str(write_tokens(tmp_path, 4))!r}).batch(4).decode(["cls"]).prefetch(to="jax", device=sharding):
    print([shard.data.tolist() for shard in batch["cls"].addressable_shards])"""
    assert python("-c", code, env={"JAX_NUM_CPU_DEVICES": "2"}).stdout == "[[0, 1], [2, 3]]\n"


@pytest.mark.parametrize("to", ["numpy", "torch", "jax", "tensorflow"])
def test_only_the_library_asked_for_is_imported(to, tmp_path):
    # TensorFlow imports JAX by itself where both are installed.
    code = f"""import sys, shardline as sl
{"import tensorflow" * (to == "tensorflow")}
before = set(sys.modules) - {{{to!r}}}
for layout in ("ReId", "Voxels", "Octrees"):
    getattr(sl.collators, layout)()
list(sl.open({str(write_tokens(tmp_path, 4))!r}).batch(2).decode().pad().prefetch(to={to!r}))
print(*{{"torch", "jax", "tensorflow"}} & set(sys.modules) - before)"""
    assert python("-c", code).stdout.split() == ([] if to == "numpy" else [to])
