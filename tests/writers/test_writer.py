import gzip
import io
import itertools
import os
import pickle
import sys

import numpy as np
import pytest

import shardline as sl
from shardline.writers import checks
from tests.oracles import keys_of, plain, program, read, webdataset_samples, write_samples
from tests.support import python, tokens_of, write_tar, write_tokens

ARRAY = np.arange(6, dtype=np.float32).reshape(2, 3)
TREE = {"a": [1, 2.5, None, True, "é"], "b": {"c": -70000}}
KEYS = ["a", "Up per", "日本語", "v1.0/a", "./a", "__a", "x" * 96, "x" * 97, "d" * 120 + "/" + "f" * 60, "é" * 110]


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def shards(folder):
    return sorted(folder.glob("*.tar"))


def test_every_file_is_reproducible_across_processes(tmp_path):
    script = """if True:
        import sys, numpy as np, shardline as sl
        with sl.Writer(sys.argv[1], "20KB", metadata={name: 1 for name in {"x", "y", "z"}}) as out:
            for n in range(20):
                members = {"npz": {"a": np.arange(n)}, "txt.gz": "text", "cls": n}
                out.write("k" * 9 * n + "0", {name: members[name] for name in set(members)}, speaker=n)
    """
    for seed in "12":
        python("-c", script, tmp_path / seed, env={"PYTHONHASHSEED": seed, "TZ": f"UTC+{seed}"})
    assert contents(tmp_path / "1") == contents(tmp_path / "2")
    assert len(shards(tmp_path / "1")) > 2


@pytest.mark.parametrize("tar", ["tar", "bsdtar"])
def test_other_tools_read_the_shards_unchanged(tar, tmp_path):
    expected = [{"__key__": key, "_x": b"", "seg.png": key.encode() * 60} for key in KEYS if key != "./a"]
    with sl.Writer(tmp_path / "out", "8KB") as out:
        for sample in expected:
            out.write(sample["__key__"], sample)
    assert read(tmp_path / "out") == plain(webdataset_samples(*shards(tmp_path / "out"))) == expected
    (tmp_path / "files").mkdir()
    for shard in shards(tmp_path / "out"):
        program(tar, "-xf", shard, "-C", tmp_path / "files", env={**os.environ, "LC_ALL": "C.UTF-8"})
    files = {f"{s['__key__']}.{member}": s[member] for s in expected for member in ("_x", "seg.png")}
    assert contents(tmp_path / "files") == files


def test_shards_are_plain_ustar(tmp_path):
    write_samples(tmp_path / "out", [{"txt": "ab", "cls": 1}])
    other = write_tar(tmp_path / "other", [("k0.cls", b"1"), ("k0.txt", b"ab")], format=0).read_bytes()
    assert shards(tmp_path / "out")[0].read_bytes() == other[: 6 * 512]


def test_the_writers_index_is_the_one_that_a_scan_gives(tmp_path):
    written = sl.open(write_tokens(tmp_path / "out", 100)).columns
    (tmp_path / "out" / "shardline.json").unlink()
    scanned = sl.open(tmp_path / "out").columns
    assert set(written) - set(scanned) == {"speaker"}
    np.testing.assert_equal(
        {name: list(written[name]) for name in scanned}, {name: list(scanned[name]) for name in scanned}
    )


def test_shards_keep_to_their_size_unless_one_sample_is_larger(tmp_path):
    sizes = [30_000, *[3000] * 12, 9_000_000, 10]
    dataset = write_samples(tmp_path, [{"bin": b"x" * size} for size in sizes], shard_size="16KiB")
    assert [len(sample["bin"]) for sample in dataset] == sizes
    assert [shard.stat().st_size for shard in shards(tmp_path)] == [31744, *[15360] * 3, 9_001_984, 2048]


@pytest.mark.parametrize(
    ("member", "value"),
    [
        *((name, -3) for name in ("cls", "cls2", "class", "count", "index", "inx", "id")),
        *((name, "é\n") for name in ("txt", "text", "html", "json", "cls", "unknown")),
        *((name, TREE) for name in ("json", "jsn", "meta.json", "mp", "msg", "msgpack", "pyd", "pickle")),
        *(("npy", value) for value in (ARRAY, ARRAY[:, ::2], np.array(3), np.array(["ab"]), ARRAY.astype(">f4"))),
        *((name, b"\xff raw") for name in ("jpg", "npy", "json", "pyd", "unknown")),
        ("cls", np.int16(7)),
        ("ten", [ARRAY, ARRAY.astype(np.int8)]),
        ("tb", ARRAY),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_members_are_encoded_as_webdataset_does(member, value, tmp_path):
    from webdataset.writer import make_encoder

    zipped = {} if isinstance(value, bytes) else {member + ".gz": value}
    ours = write_samples(tmp_path, [{member: value, **zipped}])[0]
    assert ours[member] == bytes(make_encoder(True)({member: value})[member])
    assert all(gzip.decompress(ours[name]) == ours[member] for name in zipped)


def test_containers_whose_bytes_may_vary_read_back_in_their_own_libraries(tmp_path):
    import torch

    members = {"npz": {"a": ARRAY}, "pth": torch.arange(3), "npy": torch.ones(2, requires_grad=True), "pkl": TREE}
    sample = write_samples(tmp_path, [{**members, "t.npy": ARRAY.T, "json": {"a": ARRAY[0], "b": np.int8(1)}}])[0]
    np.testing.assert_array_equal(np.load(io.BytesIO(sample["npz"]))["a"], ARRAY, strict=True)
    np.testing.assert_array_equal(np.load(io.BytesIO(sample["t.npy"])), ARRAY.T, strict=True)
    assert np.load(io.BytesIO(sample["npy"])).tolist() == [1, 1]
    assert torch.load(io.BytesIO(sample["pth"])).tolist() == [0, 1, 2]
    assert pickle.loads(sample["pkl"]) == TREE
    assert sample["json"] == b'{"a": [0.0, 1.0, 2.0], "b": 1}'


def test_values_are_taken_when_written_so_the_caller_may_reuse_them(tmp_path):
    array, raw = np.zeros(2, np.int8), bytearray(1)
    with sl.Writer(tmp_path) as out:
        for number in range(3):
            array[:] = raw[0] = number
            out.write(str(number), {"npy": array, "bin": raw})
    assert [(s["npy"][-1], s["bin"][0]) for s in sl.open(tmp_path)] == [(0, 0), (1, 1), (2, 2)]


def test_columns_and_metadata_read_back(tmp_path):
    with sl.Writer(tmp_path, 3000, metadata={"classes": ["a"]}) as out:
        out.write("a", {"txt": ""}, score=1, name="é", good=True, speaker=np.int8(3))
        out.write("b", {"txt": ""}, score=0.5, name=None, good=np.False_, speaker=2**40, late=1)
        out.metadata["mean"] = np.array([0.5])
    dataset = sl.open(tmp_path)
    assert dataset.metadata == {"classes": ["a"], "mean": [0.5]}
    expected = {"score": [1, 0.5], "name": ["é", None], "good": [True, False], "speaker": [3, 2**40]}
    assert {name: dataset.columns[name].tolist() for name in expected} == expected
    np.testing.assert_equal(dataset.columns["late"], [np.nan, 1])


def refused(key="b", members=None, member=None, **columns):
    return pytest.param(key, {"txt": "x"} if members is None else members, member, columns, id=ascii(key)[:12])


@pytest.mark.parametrize(
    ("key", "members", "member", "columns"),
    [
        *map(refused, ["a", "img.1", ".a", "d/a.b", "", "d/", "/a", "../a", "__m__/a", "a\0", "\udc80", "x" * 5000, 7]),
        *(refused(members={name: b""}, member=name) for name in ("", "a/b", "jpg;png", "__index__")),
        *(refused(members={name: value}, member=name) for name, value in [("cls", 1.5), ("txt", 3), ("bin", ARRAY)]),
        refused(members={"npy": np.array([{}])}, member="npy"),
        refused(members={"json": {1, 2}}, member="json"),
        refused(members={"txt": None}, member="txt"),
        refused(members={}),
        refused(members=[b"x"]),
        refused(members={"txt": "", "TXT": ""}),
        refused(members={"cls": 1}, cls=1),
        *(refused(fresh=1, score=value) for value in ("text", [1], 2**64, True)),
        *(refused(**{name: 1}) for name in ("__key__", "txt.bytes", "npy.length", ".offset")),
        refused(fresh="\udc80"),
    ],
)
def test_a_refused_sample_is_named_and_leaves_no_trace(key, members, member, columns, tmp_path):
    with sl.Writer(tmp_path) as out:
        out.write("a", {"txt": "x"}, score=1)
        with pytest.raises(sl.WriteError) as caught:
            out.write(key, members, **columns)
        out.write("b", {"txt": "y"}, fresh="text")
    error = caught.value
    assert error.key == (key[:200] if isinstance(key, str) else None) and error.member == member
    assert error.shard.endswith("shard-000000.tar") and error.cause and error.remedy
    assert read(tmp_path) == [{"__key__": "a", "txt": b"x"}, {"__key__": "b", "txt": b"y"}]


def test_a_column_named_like_another_samples_integer_member_is_refused(tmp_path):
    with pytest.raises(sl.WriteError), sl.Writer(tmp_path) as out:
        out.write("a", {"id": 1})
        out.write("b", {"txt": ""}, id=2)


def test_a_key_repeated_long_after_is_refused_by_the_end(tmp_path, monkeypatch):
    monkeypatch.setattr(checks, "RECENT_KEYS", 8)
    assert len(write_samples(tmp_path / "sound", [{"txt": ""}] * 100)) == 100
    with pytest.raises(sl.WriteError, match=r"key '3'.*written before"), sl.Writer(tmp_path / "out") as out:
        for number in [*range(100), 3]:
            out.write(str(number), {"txt": ""})
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_nothing_opens_during_a_write_or_after_a_failed_one(error, tmp_path, no_threads_left):
    with pytest.raises(error), sl.Writer(tmp_path / "out", "8KB") as out:
        for number in range(30):
            out.write(str(number), {"npy": tokens_of(number)})
        with pytest.raises(sl.ShardlineError):
            sl.open(tmp_path / "out")
        raise error
    assert not list(tmp_path.iterdir())
    for late in (out.close, lambda: out.write("late", {"txt": ""})):
        with pytest.raises(sl.WriteError):
            late()


def test_a_killed_writer_leaves_nothing_that_opens_and_can_be_run_again(tmp_path):
    script = "import os, sys, shardline as sl; out = sl.Writer(sys.argv[1], 4000)\n"
    python("-c", script + "for n in range(9): out.write(str(n), {'txt': 'x'})\nos._exit(0)", tmp_path)
    assert contents(tmp_path)
    for source in (tmp_path, f"{tmp_path}/**/*.tar"):
        with pytest.raises(sl.ShardlineError):
            sl.open(source)
    assert len(sl.open(write_tokens(tmp_path, 3))) == 3


def test_a_dataset_is_replaced_only_when_asked_and_only_by_a_whole_one(tmp_path):
    before = contents(write_tokens(tmp_path, 100))
    with pytest.raises(sl.WriteError, match="overwrite"):
        sl.Writer(tmp_path)
    with pytest.raises(RuntimeError), sl.Writer(tmp_path, overwrite=True) as out:
        out.write("a", {"txt": ""})
        assert len(read(tmp_path)) == 100
        raise RuntimeError
    assert contents(tmp_path) == before
    (tmp_path / "notes.txt").write_text("mine")
    assert keys_of(write_samples(tmp_path, [{"txt": ""}], overwrite=True)) == ["k0"]
    assert len(shards(tmp_path)) == 1 and (tmp_path / "notes.txt").exists()


def test_other_peoples_tars_are_never_replaced(tmp_path):
    write_tar(tmp_path / "shard-000000.tar", [("a.txt", b"")])
    with pytest.raises(sl.WriteError, match="no manifest lists"):
        sl.Writer(tmp_path, overwrite=True)


def test_two_writers_cannot_share_a_folder(tmp_path):
    with sl.Writer(tmp_path) as out:
        with pytest.raises(sl.WriteError, match="another writer"):
            sl.Writer(tmp_path)
        out.write("a", {"txt": ""})
    assert keys_of(sl.open(tmp_path)) == ["a"]


def test_a_dataset_may_be_empty(tmp_path):
    dataset = write_samples(tmp_path, [])
    assert len(dataset) == 0 and list(dataset.shuffle().where(lambda c: c["cls"] > 0)) == []


@pytest.mark.parametrize("options", [{"shard_size": 0}, {"shard_size": "big"}, {"metadata": {"a": object()}}])
def test_bad_settings_are_refused_before_anything_is_made(options, tmp_path):
    with pytest.raises(sl.ShardlineError):
        sl.Writer(tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


def test_a_location_below_a_file_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(sl.WriteError, match="cannot write"):
        sl.Writer(tmp_path / "file" / "out")


def test_a_shard_of_nothing_but_empty_members(tmp_path):
    with sl.Writer(tmp_path) as out:
        out.write("a", {"npy": b"", "cls": b"", "jpg": b""})
    assert [sl.open(tmp_path)[0][name] for name in ("npy", "cls", "jpg")] == [b""] * 3


@pytest.mark.parametrize(("shard_size", "enough"), [(1, 1 << 20), (9_000, 1 << 20), (30_000, 5_000), (1 << 20, 1)])
def test_samples_of_many_forms_keep_their_members_and_columns(tmp_path, monkeypatch, shard_size, enough):
    monkeypatch.setattr("shardline.writers.writer.ENOUGH", enough)
    monkeypatch.setattr("shardline.writers.encoding._MOST_FORMS", 2)
    rng = np.random.default_rng(0)
    samples = [{f"m{m}": rng.bytes(rng.integers(1500)) for m in rng.choice(5, 1 + n % 3, False)} for n in range(60)]
    with sl.Writer(tmp_path, shard_size) as out:
        for n, members in enumerate(samples):
            with pytest.raises(sl.WriteError):
                out.write(f"{n}", {**members, "z": object()}, number=-1)
            out.write(f"{n}", members, **({"number": n} if n % 4 else {}))
    data = sl.open(tmp_path)
    assert [{name: value for name, value in sample.items() if name[0] == "m"} for sample in data] == samples
    np.testing.assert_equal(data.columns["number"], [n if n % 4 else np.nan for n in range(60)])
    sizes = [path.stat().st_size for path in sorted(tmp_path.glob("*.tar"))]
    assert len(sizes) == 60 if shard_size == 1 else max(sizes) <= shard_size < min(sizes[:-1], default=1e9) + 6144


def test_an_interrupt_at_any_line_of_encoding_leaves_a_whole_sample_or_none(tmp_path):
    def write(out, key, lines):
        def trace(frame, event, _):
            if event == "line" and not next(lines):
                raise KeyboardInterrupt
            return trace if frame.f_code.co_name in ("write", "add") else None

        sys.settrace(trace)
        try:
            out.write(key, {"txt": key, "cls": 1}, name=key)
        except KeyboardInterrupt:
            return False
        finally:
            sys.settrace(None)
        return True

    with sl.Writer(tmp_path) as out:
        out.write("first", {"txt": "first"})
        for line in itertools.count():
            done = write(out, f"cut{line}", itertools.count(line, -1))
            out.write(f"next{line}", {"txt": f"next{line}"})
            if done:
                break
    data = sl.open(tmp_path)
    assert line > 15 and line + 3 <= len(data) < 2 * line
    for sample, name in zip(data, data.columns["name"], strict=True):
        key = sample["__key__"]
        assert (sample["txt"].decode(), name, "cls" in sample) == (key, key if "cut" in key else None, "cut" in key)
