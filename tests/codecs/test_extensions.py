import gzip
import io
import os
import pickle
import sys

import numpy as np
import pytest

import shardline as sl
from shardline.codecs import extensions
from shardline.codecs.extensions import Codec, register_codec
from shardline.optional import extra
from shardline.writers import folder
from tests.oracles import decoded, first, make_files, write_samples
from tests.support import write_tar

ARRAY = np.arange(6, dtype=np.int16).reshape(2, 3)
TREE = {"a": [1, 2.5, None, True, "é"], "b": {"c": 2**40}}
WORDS = Codec(
    lambda words: " ".join(words).encode(),
    lambda data: str(data, "utf-8").split(),
    lambda head, size: (len(bytes(head).split()),),
    (".length",),
)


def saved(array, version=None):
    stream = io.BytesIO()
    np.lib.format.write_array(stream, array, version)
    return stream.getvalue()


@pytest.fixture
def own_codecs(monkeypatch):
    monkeypatch.setattr(extensions, "_CODECS", dict(extensions._CODECS))
    yield
    extensions.codec_for.cache_clear()


@pytest.mark.parametrize("zipped", ["", ".gz"])
def test_values_come_back_as_they_were_written(zipped, tmp_path):
    values = {
        **dict.fromkeys(("cls", "cls2", "class", "count", "index", "inx", "id"), -(2**40)),
        **dict.fromkeys(("txt", "text", "transcript", "en.txt"), " é\r\n"),
        **dict.fromkeys(("json", "jsn", "mp", "msg", "msgpack", "cbor"), TREE),
        **{name: [ARRAY, np.array(1.5), ARRAY.T, ARRAY.astype(">i2"), ARRAY[:0]] for name in ("ten", "tb", "tenbin")},
        "npy": ARRAY,
        "npz": {"a": ARRAY, "b::c": np.array(["text"])},
        "null.json": None,
        "nan.json": float("nan"),
        "keys.mp": {1: b"\0"},
        "huge.id": 2**70,
    }
    values = {name + zipped: value for name, value in values.items()}
    sample = first(write_samples(tmp_path, [values]).batch(1).decode().collate(list))[0]
    np.testing.assert_equal(sample, {"__key__": "k0", "__index__": 0, **values})
    assert [array.shape for array in sample["ten" + zipped]] == [(2, 3), (), (3, 2), (2, 3), (0, 3)]


@pytest.mark.parametrize(
    ("member", "data", "value"),
    [
        ("cls", b"\xef\xbb\xbf 007\r\n", 7),
        ("txt", b"\xef\xbb\xbfa\r\n", "a\r\n"),
        ("json", b'\xef\xbb\xbf{"a": 1}\r\n', {"a": 1}),
        ("json", '{"a": "é"}'.encode("utf-16"), {"a": "é"}),
        ("txt.gz", gzip.compress(b"a") + gzip.compress(b"b"), "ab"),
        ("bin.gz", gzip.compress(b"a"), b"a"),
        ("txt.gz.gz", gzip.compress(b"a"), b"a"),
        *((name, b"\xff", b"\xff") for name in ("bin", "gz", "html", "mp4", "h5")),
    ],
)
def test_members_as_others_save_them(member, data, value, tmp_path):
    assert decoded(tmp_path, member, data) == value


@pytest.mark.parametrize(
    "data",
    [
        *(saved(ARRAY.astype(kind)) for kind in ("?", "u1", ">i4", "u8", "f2", "c8", "U3", "M8[s]")),
        *(saved(array) for array in (ARRAY.T, ARRAY[:0], np.array(3), np.zeros(2, "i2,f4"))),
        *(saved(ARRAY, version) for version in ((2, 0), (3, 0))),
        saved(np.zeros(2, [("名", "i2")]), (3, 0)),
        saved(ARRAY) + b"\n",
    ],
    ids=lambda data: "",
)
def test_npy_files_of_every_form_read_as_numpy_reads_them(data, tmp_path):
    expected = np.load(io.BytesIO(data))
    batches = sl.open(write_tar(tmp_path / "a.tar", [("a.npy", data), ("b.npy", data)])).batch(2).decode()
    for batch in first(batches), first(batches.map(dict)):
        native = np.stack([expected] * 2).astype(expected.dtype.newbyteorder("="))
        np.testing.assert_array_equal(batch["npy"], native, strict=True)


@pytest.mark.parametrize(
    ("member", "data"),
    [
        *(("cls", data) for data in (b"", b"cat", b"1.5")),
        *((name, b"\xc1 not so") for name in ("txt", "json", "npy", "npz", "ten", "mp", "txt.gz")),
        ("json", b""),
        ("npy", saved(ARRAY)[:-1]),
        ("npy", saved(ARRAY)[:50]),
        ("txt.gz", gzip.compress(b"text")[:-2]),
        ("ten", extensions.codec_for("ten").encode(ARRAY)[:80]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_undecodable_member_is_named_in_full(member, data, tmp_path):
    with pytest.raises(sl.DecodeError) as caught:
        decoded(tmp_path, member, data)
    error = caught.value
    assert (error.shard, error.key, error.member) == (str(tmp_path / "0.tar"), "k", member)
    assert error.__cause__ and all(part in str(error) for part in (error.shard, member, error.cause, error.remedy))


class Trap:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_nothing_is_unpickled_unless_asked(tmp_path):
    trap, stream = Trap(tmp_path / "sprung"), io.BytesIO()
    members = dict.fromkeys(("pyd", "pickle", "pkl", "pth", "pkl.gz"), trap)
    dataset = write_samples(tmp_path / "out", [members])
    batch = first(dataset.batch(1).decode())
    assert all(type(batch[name][0]) is bytes for name in members)
    np.savez(stream, a=np.array([trap]))
    for member, data in ("npy", saved(np.array([trap]))), ("npz", stream.getvalue()):
        with pytest.raises(sl.DecodeError, match="pickled"):
            decoded(tmp_path, member, data)
    assert not (tmp_path / "sprung").exists()
    first(dataset.batch(1).decode({"pkl.gz": pickle.loads}))
    assert (tmp_path / "sprung").exists()


def test_a_registered_codec_writes_indexes_and_decodes(own_codecs, tmp_path, monkeypatch):
    assert decoded(tmp_path, "words", b"a b") == b"a b"
    register_codec([".Words"], WORDS)
    sl.index_shards(write_tar(make_files(tmp_path / "tar", ["x"]) / "a.tar", [("a.words", b"a b c")]))
    monkeypatch.setattr(folder, "MANY_SAMPLES", 1)
    sl.pack_folder(make_files(tmp_path / "in", {"a.words": b"a b c"}), tmp_path / "packed", shard_size=1, workers=2)
    written = write_samples(tmp_path / "out", [{"words": ["a", "b", "c"], "words.gz": ["d"]}])
    for dataset in written, sl.open(tmp_path / "tar"), sl.open(tmp_path / "packed"):
        assert dataset.columns["words.length"].tolist() == [3]
        assert first(dataset.bucket("words.length", size=1).decode())["words"] == [["a", "b", "c"]]
    assert first(written.batch(1).decode())["words.gz"] == [["d"]]


def test_a_codec_may_return_a_buffer_that_it_uses_again(own_codecs, tmp_path):
    buffer = np.zeros(2, np.int32)
    register_codec("pair", Codec(lambda number: buffer.fill(number) or buffer.data))
    written = write_samples(tmp_path, [{"pair": number} for number in range(5)])
    assert [sample["pair"] for sample in written] == [np.int32([n, n]).tobytes() for n in range(5)]


def test_a_shard_scanned_before_a_codec_was_registered_gains_its_columns(own_codecs, tmp_path):
    sl.open(path := write_tar(tmp_path / "a.tar", [("a.words", b"a b c")]))
    register_codec("words", WORDS)
    assert "words.length" in sl.open(path).columns


@pytest.mark.parametrize("member", ["cls", "json", "npy"])
def test_a_registered_codec_replaces_a_built_in_one(member, own_codecs, tmp_path):
    dataset = write_samples(tmp_path, [{"cls": 1, "json": 1, "npy": ARRAY}])
    register_codec(member, Codec(decode=lambda data: "mine"))
    assert list(map(str, first(dataset.batch(1).decode())[member])) == ["mine"]


@pytest.mark.parametrize(
    ("names", "codec"),
    [
        *((names, WORDS) for names in ("", "nii.gz", "gz", "a;b")),
        *(("a", codec) for codec in (len, Codec(columns=(".x",)), Codec(describe=len, columns=(".bytes",)))),
    ],
)
def test_a_codec_that_could_not_work_is_refused(names, codec, own_codecs):
    with pytest.raises(sl.UsageError):
        register_codec(names, codec)


@pytest.mark.parametrize(
    ("module", "name"), [("cbor2", "cbor"), ("soundfile", "audio"), ("google.protobuf", "records")]
)
def test_a_missing_library_names_its_extra(module, name, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(sl.UsageError, match=rf"pip install 'shardline\[{name}\]'"):
        extra(module)
