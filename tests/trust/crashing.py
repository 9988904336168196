"""Kill a job, or fill its disk, at seeded points: `python -m tests.trust.crashing FAULT TRIALS FOLDER [JOB...]`.

Each trial runs in a fork of this process, which has its kernels loaded already. With the fault "tmpfs", FOLDER/disk
must be a small file system of its own.
"""

import errno
import itertools
import os
import random
import resource
import shutil
import signal
import sys
import threading
import time
import traceback
from pathlib import Path

import shardline as sl
from tests.codecs.photos import picture, saved
from tests.oracles import make_files, read
from tests.servers.web import Web
from tests.support import write_tar
from tests.trust.trials import tally

FILES = {
    f"{n}.{kind}": saved(picture(96, 128, n), quality=90) if kind == "jpg" else b"%d" % n
    for n in range(9)
    for kind in ("cls", "jpg")
}
DONE, REFUSED, BROKEN = 0, 3, 4


def write(out, tag="new", count=9):
    with sl.Writer(out, "30KB", overwrite=True) as writer:
        for n in range(count):
            writer.write(f"{n}", {"jpg": FILES[f"{n % 9}.jpg"], "txt": tag})


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def forked(job, before=lambda: None):
    if child := os.fork():
        return child
    status = BROKEN
    try:
        signal.alarm(120)
        before()
        job()
        status = DONE
    except sl.ShardlineError:
        status = REFUSED
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def ended(child):
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (DONE, REFUSED, -signal.SIGKILL), status
    return status


def at_step(step, act, folder):
    """Call `act` before one of the calls that change files."""
    steps = itertools.count()

    def count():
        if next(steps) == step:
            act()

    def audit(event, arguments):
        changes = event in ("os.rename", "os.remove", "os.mkdir", "os.rmdir")
        if (changes or (event == "open" and arguments[2] & os.O_CREAT)) and str(folder) in str(arguments[0]):
            count()

    sys.addaudithook(audit)
    os.fsync, os.pwrite = (lambda *arguments, real=real: count() or real(*arguments) for real in (os.fsync, os.pwrite))


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def no_space():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def suffer(job, fault, rng, disk, seconds):
    step, size, share = rng.randrange(rng.choice([20, 90])), rng.randrange(rng.choice([4000, 40_000])), rng.random()
    if fault == "tmpfs":
        (disk / "filler").write_bytes(bytes(max(shutil.disk_usage(disk).free - int(share * 200_000), 0)))
    ways = {
        "kill": [lambda: at_step(step, die, disk)] * 2 + [lambda: threading.Timer(share * seconds, die).start()],
        "full": [lambda: at_step(step, no_space, disk), lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, -1))],
        "tmpfs": [lambda: None],
    }
    status = ended(forked(job, rng.choice(ways[fault])))
    (disk / "filler").unlink(missing_ok=True)
    return status


def main(kind, fault, count, root):
    rng, disk = random.Random(0), root / "disk"
    out, source = disk / "out", make_files(root / "files", FILES)
    write(root / "served")
    served = read(root / "served")

    def bare():
        out.mkdir(parents=True)
        for part in range(3):
            write_tar(out / f"{part}.tar", list(FILES.items())[6 * part : 6 * part + 6])

    def stale():
        bare()
        sl.index_shards(out, seek_tables=False)

    with Web(root / "served") as web, tally(f"{kind}, {fault}") as counts:

        def cached():
            assert read(web.url, cache=out, cache_size="100KB") == served

        starts = [lambda: None, lambda: write(out, "old", 14)]
        job, starts = {
            "writer": (lambda: write(out), starts),
            "pack": (lambda: sl.pack_folder(source, out, shard_size="30KB", overwrite=True), starts),
            "index": (lambda: sl.index_shards(out, force=True), [bare, stale]),
            "cache": (cached, [lambda: None, cached]),
        }[kind]
        for _ in range(2):
            shutil.rmtree(out, ignore_errors=True)
            starts[0]()
            began = time.monotonic()
            job()
        seconds, whole = time.monotonic() - began, contents(out)
        new = kind == "cache" or read(out)
        for _ in range(count):
            shutil.rmtree(out)
            rng.choice(starts)()
            old = kind != "cache" and out.exists() and read(out)
            status = suffer(job, fault, rng, disk, seconds)
            if kind == "cache":
                assert status != REFUSED
                left = "right data"
            else:
                try:
                    found = read(out)
                    assert found == new or (found == old and status != DONE)
                    left = "new" if found == new else "old"
                except sl.ShardlineError:
                    assert status != DONE
                    assert not (old and fault == "tmpfs" and kind != "index"), "a full disk cost the old dataset"
                    left = "an error"
            counts[{DONE: "finished", REFUSED: "refused"}.get(status, "killed") + f", left {left}"] += 1
            job()
            if kind == "cache":
                assert sum(path.stat().st_blocks * 512 for path in out.glob("data/*")) <= 100_000
            else:
                assert contents(out) == whole, contents(out).keys() ^ whole.keys()
    assert kind == "cache" or any(not name.startswith("finished") for name in counts)


def race(count, root):
    """Three writers start at nearly one time, and one may be killed."""
    rng, out, sizes = random.Random(0), root / "out", {"a": 5, "b": 9, "c": 14}
    write(out)
    with tally("three writers at once") as counts:
        for _ in range(count):
            shutil.rmtree(out, ignore_errors=True)
            children = {}
            for tag, size in sizes.items():
                delay, step = rng.random() * rng.choice([0.02, 0.5]), rng.randrange(150)
                children[tag] = forked(
                    lambda tag=tag, size=size: write(out, tag, size),
                    lambda tag=tag, delay=delay, step=step: (
                        time.sleep(delay) or (tag == "c" and at_step(step, die, out))
                    ),
                )
            statuses = {tag: ended(child) for tag, child in children.items()}
            try:
                tags = [sample["txt"].decode() for sample in read(out)]
                assert tags == tags[:1] * sizes[tags[0]] and statuses[tags[0]] != REFUSED and sl.verify(out).ok
            except sl.ShardlineError:
                assert statuses["c"] < 0, statuses
            counts[f"{list(statuses.values()).count(DONE)} finished"] += 1


if __name__ == "__main__":
    fault, count, root, *kinds = sys.argv[1:]
    if fault == "race":
        race(int(count), Path(root))
    else:
        for kind in kinds or ("writer", "pack", "index", "cache"):
            main(kind, fault, int(count), Path(root))
