import collections
import json

import numpy as np
import pyarrow as pa
import pytest

import shardline as sl
from shardline.cli import survey
from shardline.cli.info import opening
from tests.cli.kinds import KINDS, make
from tests.support import shared, tokens_of, write_tar, write_tokens

# A field that the snippet's batch must have as a tensor, and how many of the samples it must deliver.
EXPECTED = {
    "photos": ("jpg", 6),
    "formats": ("image", 6),
    "tokens": ("npy_lengths", 6),
    "features": ("npy_lengths", 6),
    "audio": ("flac_lengths", 4),
    "detection": ("boxes", 6),
    "voxels": ("voxels", 6),
    "sizes": ("__index__", 6),
    "patchy": ("__index__", 4),
    "odd": ("__index__", 6),
    "segmentation": ("mask", 2),
    "sentences": ("x_eos", 4),
    "reid": ("camid", 12),
}


def batches_of(snippet):
    exec(snippet, names := {})
    return list(names["loader"])


@pytest.mark.parametrize("kind", KINDS)
def test_the_snippet_runs_and_gives_the_fields_that_it_names(run, tmp_path, kind):
    data, (tensor, count) = make(kind, tmp_path), EXPECTED[kind]
    shown, snippet = run("info", data).stdout, run("info", data, "--snippet").stdout
    assert shown.endswith(snippet) and shown.replace("\n", "").isprintable()
    batches = batches_of(snippet)
    assert sum(len(batch["__key__"]) for batch in batches) == count and hasattr(batches[0][tensor], "device")
    named = set(snippet.rpartition("  # ")[2].strip().split(", "))
    assert kind == "odd" or named == {name for name in batches[0] if not name.startswith("__")}


def test_the_snippet_runs_on_every_real_shard(run):
    tars = sorted(shared("wds").glob("*.t*"))
    for tar in tars:
        facts = json.loads(run("info", tar, "--json").stdout)
        delivered = sum(len(batch["__key__"]) for batch in batches_of(facts["snippet"]))
        broken = "bad-image" in tar.name
        assert ('"skip"' in facts["snippet"]) == broken, tar.name
        assert delivered + broken == facts["samples"] == len(sl.open(tar)), tar.name
    assert len(tars) > 10 and batches_of(run("info", shared("wds"), "--snippet").stdout)


def test_info_and_preview_warn_of_images_that_dropping_alpha_leaves_blank(run, tmp_path):
    diagonal = np.eye(8)[..., None]
    with sl.Writer(tmp_path) as out:
        for number, pixels in enumerate([(0, 0, 0, 1), (1, 0, 0, 1), (0, 0, 0, 0), (0, 0, 0)]):
            out.write(f"{number}-{'long' * 20}", {"png": diagonal * pixels}, name=f"{number}-{'long' * 20}")
    shown = run("info", tmp_path).stdout
    assert "# 1 of 4 png tried come out blank" in shown and "'0-longl...longlong'" in shown
    run("preview", tmp_path, "--out", page := tmp_path / "page.html")
    assert page.read_text().count("blank without its alpha") == 1


def test_the_figures_agree_with_what_was_written(run, tmp_path):
    data = write_tokens(tmp_path, 300, metadata={"classes": list("abcdefg")})
    facts, lengths = json.loads(run("info", data, "--json").stdout), [len(tokens_of(n)) for n in range(300)]
    tars = [path.stat().st_size for path in data.glob("*.tar")]
    assert (facts["samples"], facts["shards"], facts["bytes"]) == (300, len(tars), sum(tars))
    assert facts["members"]["npy"] == {
        "samples": 300,
        "bytes": 38400 + 4 * sum(lengths),
        "smallest": 132,
        "largest": 516,
    }
    assert facts["columns"]["cls"]["counts"] == collections.Counter(str(n % 7) for n in range(300))
    bins = [[first, first + 9, sum(first <= n <= first + 9 for n in lengths)] for first in range(0, 100, 10)]
    assert facts["columns"]["npy.length"]["histogram"] == bins
    lines = [line.split() for line in run("info", data).stdout.splitlines()]
    assert ["a", "43", "█" * 30] in lines and ["npy.shape", "300", "shape", "(1", "to", "97)"] in lines


def test_many_distinct_values_take_bounded_room_and_still_give_exact_bins(monkeypatch):
    monkeypatch.setattr(survey, "_MOST_NUMBERS", 100)
    values, tally = np.random.default_rng(0).integers(-5000, 10**5, 4000), survey.Tally("int")
    for part in np.split(values, 8):
        tally.add(pa.array(part))
    assert len(tally.counts) <= 100 and not tally.exact and sum(count for *_, count in tally.histogram()) == 4000
    assert all(count == ((first <= values) & (values <= last)).sum() for first, last, count in tally.histogram())


def test_a_bucket_gives_the_same_report_with_no_secret_in_it(run, bucket, proxy, tmp_path, monkeypatch):
    bucket.upload(write_tokens(tmp_path, 200))
    local, remote = (json.loads(run("info", source, "--json").stdout) for source in (tmp_path, bucket.url))
    assert {**local, "snippet": ""} == {**remote, "snippet": ""}
    assert not [request for request in proxy.requests if request.path.endswith(".tar")]
    keys = "--storage-option=access_key_id=dummy", "--storage-option=secret_access_key=dummy"
    snippet = run("info", bucket.url, "--snippet", "--storage-option=timeout=20", *keys).stdout
    monkeypatch.setenv("ACCESS_KEY_ID", "dummy")
    monkeypatch.setenv("SECRET_ACCESS_KEY", "dummy")
    assert "dummy" not in snippet and sum(len(batch["cls"]) for batch in batches_of(snippet)) == 200
    signed = ["http://127.0.0.1/a.tar?sig=SECRET", "http://SECRET@127.0.0.1/a.tar", "pipe:cat SECRET", "a?.tar"]
    assert "SECRET" not in (text := str(opening(signed, None, {}))) and "a?.tar" in text


def test_a_few_shards_can_stand_for_many_with_no_index(run, bucket, proxy, tmp_path):
    for number in range(6):
        bucket.put(f"{number}.tar", write_tar(tmp_path / "t", [(f"k{number}.txt", b"")]).read_bytes())
    shown = run("info", bucket.url, "--shards", 2).stdout
    assert shown.startswith("2 samples in 2 shards (20.5 kB), out of 6 shards")
    assert len({r.path for r in proxy.requests if r.path.endswith(".tar") and r.method == "GET"}) == 2
    assert json.loads(run("info", bucket.url, "--json").stdout)["samples"] == 6


def test_an_empty_dataset_is_described_and_cannot_be_shown_or_timed(run, tmp_path):
    empty = write_tar(tmp_path / "a.tar", [])
    assert run("info", empty).stdout == "0 samples in 1 shard (10.2 kB)\n" and not run("ls", empty).stdout
    for arguments in (["bench"], ["preview", "--out", tmp_path / "a.html"]):
        with pytest.raises(sl.UsageError, match="no samples"):
            run(*arguments, empty)


def test_the_classes_of_boxes_and_frames_are_counted(run, tmp_path):
    facts = json.loads(run("info", make("segmentation", tmp_path), "--json").stdout)
    assert facts["labels"] == {"samples": 2, "counts": {"0": 2, "1": 4, "2": 2}}
    assert "labels.npy in 6 samples\n  dog  6  " in run("info", make("detection", tmp_path)).stdout
