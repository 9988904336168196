"""What is done to each batch."""

import collections
import gzip

import numpy as np
import pytest
import torch

import shardline as sl
from tests.oracles import first, write_samples
from tests.support import tokens_of, write_tokens


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return sl.open(write_tokens(tmp_path_factory.mktemp("tokens"), 100))


@pytest.fixture(params=["gathered", "by sample"])
def decode(request):
    """Arrays reach the batch by way of a kernel, or one at a time if a map stands between."""
    return lambda batches: batches.decode() if request.param == "gathered" else batches.decode().map(dict)


def arrays_of(folder, arrays):
    return write_samples(folder, [{"npy": array} for array in arrays]).batch(len(arrays))


@pytest.mark.parametrize("workers", [0, 3])
@pytest.mark.parametrize(("to", "kind"), [("torch", torch.Tensor), ("numpy", np.ndarray)])
def test_the_main_job_gives_each_samples_own_values(workers, to, kind, decode, dataset):
    seen = []
    for batch in decode(dataset.shuffle().bucket("npy.length", size=16)).pad().prefetch(workers=workers, to=to):
        assert type(batch) is dict and batch.keys() == {"__key__", "__index__", "cls", "npy", "npy_lengths"}
        numbers = list(map(int, batch.pop("__key__")))
        assert all(type(value) is kind for value in batch.values())
        assert [np.asarray(batch[name]).dtype for name in sorted(batch)] == ["i8", "i8", "i4", "i8"]
        padded = torch.nn.utils.rnn.pad_sequence([torch.from_numpy(tokens_of(n)) for n in numbers], batch_first=True)
        assert batch["npy"].tolist() == padded.tolist() and batch["__index__"].tolist() == numbers
        assert batch["cls"].tolist() == [n % 7 for n in numbers]
        assert batch["npy_lengths"].tolist() == [len(tokens_of(n)) for n in numbers]
        seen += numbers
    assert sorted(seen) == list(range(100))


def test_without_decode_members_stay_bytes(dataset):
    assert first(dataset.batch(2))["npy"] == [dataset[0]["npy"], dataset[1]["npy"]]


def test_only_the_named_members_are_read(tmp_path):
    offset = sl.open(write_tokens(tmp_path, 100, "1MB")).columns["npy.offset"][50]
    with open(tmp_path / "shard-000000.tar", "r+b") as file:
        file.seek(offset)
        file.write(b"spoilt")
    for fields in ("cls", ["cls"], {"cls": int}):
        assert first(sl.open(tmp_path).batch(100).decode(fields)).keys() == {"__key__", "__index__", "cls"}


def test_every_form_of_field(tmp_path):
    with sl.Writer(tmp_path) as out:
        out.write("a", {"txt": "1.5", "n.gz": "7", "cls": 1}, speaker="x")
        out.write("b", {"text": "2", "n.gz": "8", "cls": 2}, speaker="y")
    fields = {
        "words": sl.Field(member="txt;text"),
        "number": sl.Field(float, "TXT;text"),
        "n.gz": int,
        "stored": sl.Field(bytes, "n.gz"),
        "own": sl.Field(lambda data: data + b"!", "n.gz"),
        "cls": str,
        "speaker": sl.Column(),
        "size": sl.Column("cls.bytes"),
    }
    batch = {name: list(values) for name, values in first(sl.open(tmp_path).batch(2).decode(fields)).items()}
    assert list(map(gzip.decompress, batch.pop("stored"))) == [b"7", b"8"]
    assert batch == {
        **{"__key__": ["a", "b"], "__index__": [0, 1], "words": ["1.5", "2"], "number": [1.5, 2], "n.gz": [7, 8]},
        **{"own": [b"7!", b"8!"], "cls": ["1", "2"], "speaker": ["x", "y"], "size": [1, 1]},
    }


def test_a_bare_decode_gives_pictures_as_hwc_uint8(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (4, 5, 3), np.uint8)
    deep = np.full((4, 5), 40000, np.uint16)
    batch = first(write_samples(tmp_path, [{"png": pixels}, {"png": deep}]).batch(2).decode())
    np.testing.assert_array_equal(batch["png"], np.stack([pixels, np.full_like(pixels, 156)]), strict=True)


@pytest.mark.parametrize("fields", [None, ["cls"]])
def test_a_missing_member_is_named(fields, tmp_path):
    with pytest.raises(sl.DecodeError, match=r"key 'k1', member 'cls': is missing \(the sample has txt\)"):
        first(write_samples(tmp_path, [{"cls": 1, "txt": ""}, {"txt": ""}]).batch(2).decode(fields))


def test_equal_shapes_stack_and_ragged_ones_ask_for_pad(decode, tmp_path):
    dataset = write_samples(tmp_path, [{"npy": np.full((n, 2), n)} for n in (1, 1, 2)])
    assert first(decode(dataset.batch(2)))["npy"].tolist() == [[[1, 1]]] * 2
    with pytest.raises(sl.StageError, match=r"shard-000000\.tar', key 'k2', member 'npy'.*\(2, 2\).*pad\(\)"):
        first(decode(dataset.batch(3)))


def test_padding_agrees_with_numpy_on_random_shapes(decode, tmp_path):
    rng = np.random.default_rng(0)
    for trial in range(40):
        shape, dtype = rng.integers(1, 5, rng.integers(1, 4)), rng.choice(["u1", "i2", "i8", "f2", "f4", "?", "c8"])
        axis, lengths = int(rng.integers(-len(shape), len(shape))), rng.integers(0, rng.choice([2, 9, 9000]), 4)
        value, multiple = int(rng.integers(2)), int(rng.choice([1, 8]))
        to = None if trial % 3 else 8 * int(lengths.max() + 1)
        extent, free = to or -(-lengths.max() // multiple) * multiple, np.arange(len(shape)) == axis % len(shape)
        arrays = [rng.integers(1, 99, np.where(free, length, shape)).astype(dtype) for length in lengths]
        tails = [[(0, (extent - length) * is_free) for is_free in free] for length in lengths]
        expected = np.stack([np.pad(a, tail, constant_values=value) for a, tail in zip(arrays, tails, strict=True)])
        batch = first(decode(arrays_of(tmp_path / str(trial), arrays)).pad({"npy": sl.Pad(value, axis, multiple, to)}))
        np.testing.assert_array_equal(batch["npy"], expected, strict=True)
        np.testing.assert_array_equal(batch["npy_lengths"], lengths, strict=True)


def test_mixed_dtypes_are_promoted(decode, tmp_path):
    batch = first(decode(arrays_of(tmp_path, [np.int8([1]), np.float32([0.5, 2])])).pad())
    np.testing.assert_array_equal(batch["npy"], np.float32([[1, 0], [0.5, 2]]), strict=True)


def test_unsigned_64_bit_ids_keep_their_value(tmp_path):
    ids = [2**63 + 1, 2**60 + 1]
    assert first(write_samples(tmp_path, [{"id": n} for n in ids]).batch(2).decode())["id"].tolist() == ids


def test_a_bare_pad_takes_lists_of_numbers_and_leaves_the_rest(tmp_path):
    samples = [{"json": ids, "txt": "ab", "mp": {"a": 1}, "npy": np.array(1.5)} for ids in ([], [1, 2])]
    batch = first(write_samples(tmp_path, samples).batch(2).decode().pad())
    assert [name for name in batch if name.endswith("lengths")] == ["json_lengths"]
    np.testing.assert_array_equal(batch["json"], np.array([[0, 0], [1, 2]]), strict=True)
    assert (batch["txt"], batch["mp"], batch["npy"].tolist()) == (["ab"] * 2, [{"a": 1}] * 2, [1.5] * 2)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"npy": sl.Pad(axis=1, to=2)}, r"key 'k1', member 'npy'.*cuts nothing off"),
        (None, r"key 'k1', member 'npy'.*axis=-1"),
        ({"npy": sl.Pad(axis=2)}, "no axis 2"),
        ({"npy": sl.Pad(-1, axis=1)}, "uint8 cannot hold"),
        ({"npy": sl.Pad(axis=1), "nope": None}, "'nope'"),
    ],
)
def test_padding_that_would_lose_or_invent_data_is_refused(fields, words, decode, tmp_path):
    with pytest.raises(sl.StageError, match=words):
        first(decode(arrays_of(tmp_path, [np.ones((2, n), np.uint8) for n in (1, 3)])).pad(fields))


def test_maps_see_numpy_run_in_order_and_may_change_their_sample(dataset):
    def double(sample):
        assert (type(sample["npy"]), type(sample["cls"]), type(sample["__index__"])) == (np.ndarray, int, int)
        sample["npy"] *= 2
        return sample

    batches = dataset.take(3).batch(3).decode().map(double).map(lambda s: {"head": torch.tensor(s["npy"][:1] + 1)})
    with batches.prefetch() as loader:
        for (batch,) in loader, loader:
            assert batch.keys() == {"__key__", "__index__", "head"} and batch["head"].tolist() == [[3], [2003], [4003]]


def test_a_functions_rng_depends_on_seed_epoch_and_position_alone(dataset):
    def draws(workers):
        loader = dataset.batch(16).map(lambda sample, rng: {"x": rng.random()}).prefetch(workers=workers)
        return [x for _ in range(2) for batch in loader for x in batch["x"].tolist()]

    assert draws(0) == draws(3) and len(set(draws(0))) == 200


def test_collate_and_map_batch_see_numpy_and_keep_the_keys(dataset):
    def join(samples):
        return {"flat": np.concatenate([sample["npy"] for sample in samples])}

    batches = dataset.batch(2).decode().collate(join).map_batch(lambda batch: {"head": batch["flat"][:3].copy()})
    batch = first(batches, to="torch")
    assert batch.keys() == {"__key__", "__index__", "head"} and batch["__key__"] == ["000000", "000001"]
    assert torch.equal(batch["head"], torch.tensor([1, 1001, 1002], dtype=torch.int32))


def test_arrays_in_nested_results_are_delivered(dataset):
    pair = collections.namedtuple("pair", "left right")
    batches = dataset.batch(2).decode(["cls"]).map_batch(lambda b: pair({"a": [b["cls"][::-1], "x"]}, torch.ones(1)))
    for to, kind in ("torch", torch.Tensor), ("numpy", np.ndarray):
        made = first(batches, to=to)
        assert type(made.left["a"][0]) is type(made.right) is kind and made.left["a"][0].tolist() == [1, 0]


def test_to_tuple(dataset):
    batches = dataset.batch(2).decode().pad().to_tuple("jpg;cls", "npy_lengths", "__key__")
    labels, lengths, keys = first(batches, to="torch")
    assert torch.equal(labels, torch.tensor([0, 1])) and lengths.tolist() == [1, 38] and keys == ["000000", "000001"]
    assert first(batches.map_batch(lambda parts: parts[0] + parts[1])).tolist() == [1, 39]


def test_a_stage_leaves_what_it_was_called_on_unchanged(dataset):
    batches = dataset.batch(2)
    batches.decode(["cls"]).to_tuple("cls")
    assert first(batches)["cls"] == [b"0", b"1"]


@pytest.mark.parametrize(
    ("use", "words"),
    [
        (iter, "prefetch"),
        (lambda b: b.decode().decode(), "too late"),
        (lambda b: b.pad().map(dict), "too late"),
        (lambda b: b.pad().collate(list), "too late"),
        (lambda b: b.to_tuple("cls").pad(), "too late"),
        (lambda b: b.decode({}), "list of names"),
        (lambda b: b.decode([["cls"]]), "list of names"),
        (lambda b: b.decode({"cls": "int"}), "decoder of 'cls'"),
        (lambda b: b.decode(["__key__"]), "Name a member"),
        (lambda b: b.pad({"npy": 0}), "sl.Pad"),
        (lambda b: b.map(None), "Give a function"),
        (lambda b: b.to_tuple(["cls"]), "field names"),
        (lambda b: first(b.to_tuple("jpg")), "'jpg', which the batch lacks"),
        (lambda b: first(b.collate(list).to_tuple("cls")), "needs a dict"),
        (lambda b: first(b.map(lambda sample: None)), "key '000000'.*returned NoneType"),
        (lambda b: first(b.map(lambda sample: {sample["__key__"]: 1})), "key '000001'.*same ones"),
        (lambda b: first(b.pad(["npy"])), "npy"),
        (lambda b: first(b.decode({"nope": sl.Column()})), "column 'nope'"),
        *(
            (lambda b, name=name, value=value: b.prefetch(**{name: value}), name)
            for name, value in {"depth": 0, "workers": -1, "to": "paddle", "on_error": "warn", "device": "nope"}.items()
        ),
    ],
)
def test_a_stage_that_cannot_work_says_why(use, words, dataset):
    with pytest.raises(sl.ShardlineError, match=words):
        use(dataset.batch(2))
