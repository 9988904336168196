"""Read manifests and indexes that lie, with valid checksums: `python -m tests.trust.forging TRIALS FOLDER [SEED]`.

A forger may make the data say anything, but only our own errors may come of it, within a cap on memory and time.
"""

import contextlib
import json
import random
import resource
import signal
import sys
import traceback
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

import shardline as sl
from tests.codecs.photos import picture, saved
from tests.fuzzing import mutated
from tests.servers.web import Web
from tests.trust.trials import tally

NUMBERS = [-(2**63), -(2**31), -1, 0, 1, 7, 511, 2**16, 2**27, 2**31 - 1, 2**31, 2**32, 2**40, 2**61, 2**62, 2**63 - 1]
TEXTS = [
    "",
    "\0",
    "a\0b",
    "O",
    "|V0",
    "<U9",
    ">i4",
    "<i8",
    "|u1",
    "<c16",
    "(9999999,)f8",
    "../x",
    "/",
    "pipe:false",
    "x" * 9999,
]
TYPES = [pa.int8(), pa.int32(), pa.uint64(), pa.float64(), pa.string(), pa.large_string(), pa.binary(), pa.bool_()]
NAMES = [
    "__key__",
    "__index__",
    ".offset",
    "npy",
    "cls",
    "npy.dtype",
    "jpg.dtype",
    "jpg.shape",
    "x/seek.offset",
    "a;b.offset",
]
METADATA = {
    "classes": list("abc"),
    "vocabulary": [f"w{n}" for n in range(100)],
    "markers": {"pad": 0, "go": 1, "eos": 2, "unk": 3},
    "reid/d": {"people": [4, 5, 6], "cameras": [0, 1], "ends": {"people": 7, "cameras": 2}},
}


def forge(folder, index=None, entry=None, metadata=None, **options):
    """Pass the first shard's table, its entry and the metadata through functions, and vouch for the results."""
    manifest = json.loads((folder / "shardline.json").read_text())
    own = manifest["shards"][0]
    if index:
        table = pq.read_table(path := folder / ".shardline" / f"{own['name']}.parquet")
        if isinstance(made := index(table), pa.Table):
            options = {"use_dictionary": False, "compression": "zstd", **options}
            pq.write_table(made.replace_schema_metadata(made.schema.metadata or table.schema.metadata), path, **options)
        else:
            path.write_bytes(made)
        own.update(index=xxhash.xxh64_hexdigest(path.read_bytes()), index_bytes=path.stat().st_size)
    for change, value in ((entry, own), (metadata, manifest["metadata"])):
        if change:
            change(value)
    parts = (json.dumps(manifest[name], separators=(",", ":")) for name in ("metadata", "shards"))
    manifest["checksum"] = xxhash.xxh64_hexdigest("".join(parts).encode())
    (folder / "shardline.json").write_text(json.dumps(manifest))


def with_value(table, name, row, value):
    values = table[name].to_pylist()
    values[row] = value
    return table.set_column(table.column_names.index(name), name, pa.array(values, table[name].type))


def lie(value, rng):
    if rng.random() < 0.08:
        return rng.choice([None, [], {}, "1", 1.5, True, 10**30])
    if isinstance(value, dict) and value:
        return {**value, (name := rng.choice(sorted(value))): lie(value[name], rng)}
    if isinstance(value, list) and value:
        at = rng.randrange(len(value))
        return rng.choice([value[:at], value + value, *[[*value[:at], lie(value[at], rng), *value[at + 1 :]]] * 4])
    if isinstance(value, str):
        return rng.choice(TEXTS)
    near = [value + 1, value - 1, value * 2, value // 2] * 3 if isinstance(value, int) else []
    return rng.choice(NUMBERS + near)


def lying_table(table, rng):
    for _ in range(rng.randint(1, 3)):
        at, way, row = rng.randrange(table.num_columns), rng.random(), rng.randrange(len(table))
        name = table.column_names[at]
        with contextlib.suppress(pa.ArrowException, OverflowError, KeyError, TypeError):
            if way < 0.15:
                same = [lie(table[name][row].as_py(), rng)] * len(table)
                table = table.set_column(at, name, pa.array(same, table[name].type))
            elif way < 0.75:
                table = with_value(table, name, row, lie(table[name][row].as_py(), rng))
            elif way < 0.85:
                table = table.set_column(at, name, table[name].cast(rng.choice(TYPES), safe=False))
            elif way < 0.92:
                table = table.remove_column(at)
            else:
                table = table.set_column(at, rng.choice(NAMES), table[name])
    return table


def write(folder):
    with sl.Writer(folder, "80KB", metadata=METADATA, overwrite=True) as out:
        for n in range(6):
            members = {
                "jpg": saved(picture(96, 128, n), quality=90),
                "npy": np.arange(1 + 30 * n, dtype=np.int32),
                "cls": n % 3,
                "features.npy": np.ones((3, 2 + n), np.float32),
                "labels.npy": np.zeros(2 + n, np.int64),
                "boxes.npy": np.tile(np.float32([1, 2, 60, 70]), (2 + n, 1)),
                "flags.npy": np.zeros(2 + n, np.uint8),
                "oc": np.eye(8, 64, n).reshape(8, 8, 8),
            }
            out.write(f"k{n}", members, speaker=n % 2, dataset="d", split="train", pid=4 + n % 3, camera=n % 2)


def uses(dataset):
    shuffled, layouts = dataset.shuffle(0), sl.collators
    return [
        lambda: [dataset[0], *dataset.where(lambda columns: columns["cls"] != 1)],
        lambda: (
            shuffled.batch(4).decode({"jpg": sl.Image(8, "random", scale=(0.05, 0.2)), "cls": int, "npy": None}).pad()
        ),
        lambda: shuffled.bucket("npy.length", size=3).decode({"npy": None, "speaker": sl.Column()}).pad(),
        lambda: shuffled.bucket("npy.length", budget=400, exact=True).decode({"npy": None}),
        lambda: shuffled.pack("npy", 64, 2),
        lambda: shuffled.balanced("cls", 2, 2).decode({"cls": int}),
        lambda: shuffled.batch(3).collate(layouts.Segmentation(sample_rate=2)),
        lambda: shuffled.batch(3).collate(layouts.Octrees()),
        lambda: shuffled.batch(3).collate(layouts.ReId((16, 8), padding=2)),
        lambda: dataset.batch(3).collate(layouts.ReId((16, 8), padding=2, train=False)),
        lambda: shuffled.batch(3).collate(layouts.Detection(sl.Image(8, "random"), flags=True)),
        lambda: shuffled.bucket("npy.length", size=3).collate(layouts.Sentences()),
        lambda: shuffled.batch(3).collate(layouts.AnnotatedSentences(without=["w5"])),
    ]


def use_all(source):
    """Return how many of the uses were refused."""
    try:
        dataset = sl.open(source, cache=False)
    except sl.ShardlineError:
        return None
    refused = 0
    for use in uses(dataset):
        try:
            if isinstance(made := use(), sl.Batches):
                with made.prefetch(to="numpy", workers=0) as loader:
                    assert sum(1 for _ in loader) == len(loader)
        except sl.ShardlineError as error:
            # Building wraps any error, numba's bounds checks included.
            if isinstance(error.__cause__, IndexError):
                raise
            refused += 1
    return refused


def too_long(*_):
    raise SystemExit("a trial took too long")


def main(count, folder, seed=0):
    write(folder)
    sound = {path: path.read_bytes() for path in (folder / "shardline.json", *folder.glob(".shardline/*0.tar.parquet"))}
    with Web(folder) as web, tally("forged manifests and indexes") as counts:
        assert use_all(folder) == use_all(web.url) == 0 and sl.verify(folder, decode=True).ok
        room = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize() + (3 << 30)
        resource.setrlimit(resource.RLIMIT_AS, (room, room))
        signal.signal(signal.SIGPROF, too_long)
        for trial in range(seed, seed + count):
            rng = random.Random(trial)
            way = rng.choice(["table"] * 5 + ["entry"] * 3 + ["bytes", "metadata"] * 2)
            data = list(sound.values())[1]

            def change(value, rng=rng):
                value.update(lie(value, rng) if rng.random() < 0.5 else lie({"lengths": value.get("lengths")}, rng))

            changes = {
                "table": {"index": lambda table, rng=rng: lying_table(table, rng)},
                "bytes": {"index": lambda _, rng=rng, data=data: bytes(mutated(data, rng))},
                "entry": {"entry": change},
                "metadata": {"metadata": lambda value, rng=rng: value.update(lie(value, rng))},
            }
            with contextlib.suppress(TypeError, ValueError):
                forge(folder, **changes[way])
            print(trial, way, file=sys.stderr) if len(sys.argv) > 4 else None
            # The first trials may still compile kernels.
            signal.setitimer(signal.ITIMER_PROF, 30)
            try:
                refused = use_all(web.url if trial % 8 == 0 else folder)
                sl.verify(folder)
                counts["refused on opening" if refused is None else "refused later" if refused else "read"] += 1
            except (Exception, SystemExit):
                print(f"trial {trial}, {way}:", traceback.format_exc(-3))
                counts["FAILED"] += 1
            for path, data in sound.items():
                path.write_bytes(data)
    assert not counts["FAILED"] and counts["refused later"] and counts["read"]


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]), *map(int, sys.argv[3:4]))
