"""What an earlier version wrote must stay readable. `python -m tests.trust.test_formats FOLDER` makes a new fixture."""

import json
import shutil
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import xxhash

import shardline as sl
from shardline.codecs import seek
from shardline.pipelines import state
from shardline.shards import index, manifest
from tests.oracles import plain, read, webdataset_samples
from tests.support import tokens_of
from tests.trust.forging import forge
from tests.trust.trials import write_mixed

FIXTURES = sorted(Path(__file__).parent.glob("fixtures/*"))
PLANS = {
    "batch": lambda dataset: dataset.shuffle(1).batch(1),
    "bucket": lambda dataset: (
        dataset.shuffle(2).where(lambda columns: columns["cls"] != 1).bucket("npy.length", size=1)
    ),
    "pack": lambda dataset: dataset.shuffle(3, window=4).pack("npy", 40),
}


def loader(folder, plan, **ranks):
    return PLANS[plan](sl.open(folder / "data")).prefetch(to="numpy", **ranks)


def rest(folder, plan, saved):
    (resumed := loader(folder, plan)).load_state_dict(saved)
    return [" ".join(batch["__key__"]) for batch in resumed]


def make(folder):
    write_mixed(folder / "data", 6)
    states = {}
    for plan in PLANS:
        with loader(folder, plan, rank=0, world_size=2) as first:
            first.set_epoch(3)
            next(iter(first))
            states[plan] = {"state": first.state_dict(), "rest": rest(folder, plan, first.state_dict())}
    (folder / "states.json").write_text(json.dumps(states, indent=1) + "\n")


def test_the_newest_fixture_has_todays_versions():
    written = json.loads((FIXTURES[-1] / "data" / manifest.NAME).read_text())
    saved = json.loads((FIXTURES[-1] / "states.json").read_text())["batch"]["state"]
    stored = pq.read_metadata(FIXTURES[-1] / "data/.shardline/shard-000000.tar.parquet").metadata[b"shardline.version"]
    assert (written["version"], stored, saved["version"]) == (manifest.VERSION, index.VERSION, state.VERSION)


@pytest.mark.parametrize("folder", FIXTURES, ids=lambda folder: folder.name)
def test_a_dataset_of_each_version_reads(folder):
    dataset = sl.open(folder / "data")
    assert read(folder / "data") == plain(webdataset_samples(*sorted(folder.glob("data/*.tar"))))
    assert dataset.metadata == {"classes": list("abc")} and dataset.columns["note"][5] == "note 5"
    for n, batch in enumerate(dataset.batch(1).decode().prefetch(to="numpy")):
        assert batch["npy"][0].tolist() == tokens_of(n).tolist() and batch["cls"].tolist() == [n % 3]
    assert sl.verify(folder / "data", decode=True).samples == 6 == n + 1
    size = dataset.columns["jpg/seek.bytes"][0]
    assert (folder / "data/.shardline/shard-000000.tar.seek").read_bytes()[:size] == seek.table(dataset[0]["jpg"])


@pytest.mark.parametrize("plan", PLANS)
@pytest.mark.parametrize("folder", FIXTURES, ids=lambda folder: folder.name)
def test_a_state_of_each_version_resumes_to_the_same_samples(folder, plan):
    saved = json.loads((folder / "states.json").read_text())[plan]
    assert rest(folder, plan, saved["state"]) == saved["rest"] != []


def test_the_manifests_fields_are_as_documented():
    entry = json.loads((FIXTURES[-1] / "data" / manifest.NAME).read_text())["shards"][0]
    tar, lengths = (FIXTURES[-1] / "data" / entry["name"]).read_bytes(), [len(tokens_of(n)) for n in range(3)]
    assert [entry["checksum"], entry["edges"]] == list(map(xxhash.xxh64_hexdigest, (tar, tar[:16384] + tar[-16384:])))
    classes = [32 * (s := max((n - 1).bit_length() - 6, 0)) + ((n - 1) >> s) + 1 for n in lengths]
    counts = [classes.count(number) for number in range(min(classes), max(classes) + 1)]
    assert max(lengths) > 64 and entry["lengths"] == {
        "npy.length": {"total": sum(lengths), "longest": max(lengths), "first": min(classes), "counts": counts}
    }


def test_a_newer_version_is_refused_with_a_message_to_upgrade(tmp_path):
    folder = shutil.copytree(FIXTURES[-1], tmp_path / "copy")
    with pytest.raises(sl.StateError, match=r"version 99\. Upgrade"):
        loader(folder, "batch").load_state_dict({"version": 99, "anything": []})
    forge(folder / "data", lambda table: table.replace_schema_metadata({"shardline.version": "99"}))
    with pytest.raises(sl.ShardError, match="Upgrade"):
        read(folder / "data")
    (folder / "data" / manifest.NAME).write_text(newer := '{"version": 99, "checksum": {}, "shards": 7}')
    for use in (sl.open, lambda path: sl.index_shards(path, force=True)):
        with pytest.raises(sl.ShardError, match=r"version 99\. Upgrade"):
            use(folder / "data")
    assert (folder / "data" / manifest.NAME).read_text() == newer


if __name__ == "__main__":
    make(Path(sys.argv[1]))
