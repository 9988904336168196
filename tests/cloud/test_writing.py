import os
import signal
import subprocess
import sys

import pytest

import shardline as sl
from tests.cloud.data import QUICK, contents, photo, samples, write_photos
from tests.support import ROOT, command, python, write_tokens


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    root = tmp_path_factory.mktemp("pictures")
    for number in range(500):
        (root / f"class {number % 3}").mkdir(exist_ok=True)
        (root / f"class {number % 3}" / f"{number}.jpg").write_bytes(photo(number % 20))
    return root


@pytest.fixture(scope="module")
def packed(pictures, tmp_path_factory):
    sl.pack_folder(pictures, out := tmp_path_factory.mktemp("packed"), shard_size="9MB")
    return contents(out)


def test_a_bucket_gets_the_bytes_that_a_folder_gets(bucket, proxy, pictures, packed):
    command("pack", "folder", pictures, bucket.url, "--shard-size", "9MB", "--storage-option", "retry_for=5")
    assert bucket.contents() == packed
    assert any("partNumber=2" in request.path for request in proxy.requests)


def test_parts_are_sent_while_the_shard_is_still_being_written(bucket, proxy):
    with sl.Writer(bucket.url, "1GB") as out:
        for number in range(120):
            out.write(str(number), {"bin": bytes(1 << 20)})
        # The writer waits for the upload, so at most the parts in flight and in the queue are missing.
        assert sum("partNumber" in request.path for request in proxy.requests) >= 3
        with pytest.raises(sl.ShardError, match="unfinished"):
            sl.open(bucket.url)
    assert len(sl.open(bucket.url)) == 120


def test_a_failed_write_leaves_nothing_behind(bucket):
    with pytest.raises(ZeroDivisionError), sl.Writer(bucket.url, "25MB") as out:
        for number in range(100):
            out.write(str(number), {"bin": bytes(1 << 20), "cls": 1 // (42 - number)})
    assert bucket.names() == bucket.uploads() == []


def test_a_dataset_is_replaced_only_when_asked_and_only_once_the_new_one_is_whole(bucket, tmp_path):
    write_photos(bucket.url, 60, "1MB")
    old = bucket.contents()
    with pytest.raises(sl.WriteError, match="already"):
        sl.Writer(bucket.url)
    with pytest.raises(KeyError), sl.Writer(bucket.url, "4KB", overwrite=True) as out:
        for number in range(9):
            out.write(str(number), {"txt": "new"})
        assert len(samples(sl.open(bucket.url))) == 60
        raise KeyError
    assert bucket.contents() == old
    write_tokens(bucket.url, 50, overwrite=True)
    assert bucket.contents() == contents(write_tokens(tmp_path / "local", 50))


def test_a_program_that_leaves_a_writer_open_exits_and_leaves_nothing(bucket):
    job = f"import shardline as sl; out = sl.Writer({bucket.url!r}, '4KB')"
    done = python("-c", f"{job}\nfor key in 'abcdefg': out.write(key, {{'txt': key}})", timeout=200)
    assert not done.stderr
    assert bucket.names() == bucket.uploads() == []


def test_shards_too_large_to_copy_replace_a_dataset(bucket, proxy, tokens, monkeypatch):
    monkeypatch.setattr("shardline.storage.buckets._LARGEST_COPY", 200_000)
    proxy.rule = lambda request: 400 if request.headers.get("x-amz-copy-source", "").endswith("0.tar") else None
    write_tokens(bucket.url, 5)
    write_tokens(bucket.url, 3000, "800KB", overwrite=True)
    assert bucket.contents() == contents(tokens)


def test_a_service_with_no_conditional_writes_and_no_bulk_removal(bucket, proxy, tmp_path, monkeypatch):
    monkeypatch.setattr("shardline.storage.leases.BEAT", 0.5)
    proxy.rule = lambda request: 501 if "If-None-Match" in request.headers or "?delete" in request.path else None
    with sl.Writer(bucket.url), pytest.raises(sl.WriteError, match="another writer"):
        sl.Writer(bucket.url)
    write_tokens(bucket.url, 50, overwrite=True)
    assert bucket.contents() == contents(write_tokens(tmp_path / "local", 50))


def test_other_peoples_tars_are_never_replaced(bucket):
    bucket.put("shard-000000.tar", b"theirs")
    with pytest.raises(sl.WriteError, match="no manifest lists"):
        sl.Writer(bucket.url, overwrite=True)
    assert bucket.contents() == {"shard-000000.tar": b"theirs"}


def test_a_writer_that_may_not_read_is_told_so(bucket, proxy):
    proxy.rule = lambda request: 403 if request.method in ("GET", "HEAD") else None
    with pytest.raises(sl.WriteError, match="denied"):
        sl.Writer(bucket.url)


def test_a_second_writer_is_refused(bucket, monkeypatch):
    monkeypatch.setattr("shardline.storage.leases.BEAT", 0.5)
    with sl.Writer(bucket.url) as first:
        first.write("a", {"txt": "first"})
        with pytest.raises(sl.WriteError, match="another writer"):
            sl.Writer(bucket.url)
    assert sl.open(bucket.url)[0]["txt"] == b"first"


def test_a_writer_that_was_taken_for_dead_publishes_and_removes_nothing(bucket, monkeypatch):
    monkeypatch.setattr("shardline.storage.leases.BEAT", 1000)
    slow = sl.Writer(bucket.url)
    slow.write("a", {"txt": "slow"})
    monkeypatch.setattr("shardline.storage.leases.BEAT", 0.01)
    with sl.Writer(bucket.url) as second:
        second.write("a", {"txt": "second"})
    with pytest.raises(sl.WriteError):
        slow.close()
    assert sl.open(bucket.url)[0]["txt"] == b"second"


def test_a_killed_pack_goes_on_where_it_stopped(bucket, proxy, pictures, packed):
    arguments = ["pack", "folder", str(pictures), bucket.url, "--shard-size", "9MB", "--workers", "1"]

    def kill_in_the_third_shard(request):
        if "shard-000002.tar?partNumber" in request.path:
            job.kill()
            return "reset"
        return None

    proxy.rule = kill_in_the_third_shard
    job = subprocess.Popen([sys.executable, "-m", "shardline", *arguments], cwd=ROOT)
    assert job.wait() == -signal.SIGKILL
    assert bucket.uploads()
    with pytest.raises(sl.ShardError, match="unfinished"):
        sl.open(bucket.url)
    proxy.rule = None
    proxy.reset()
    command(*arguments)
    assert bucket.contents() == packed
    assert not bucket.uploads()
    sent = {request.path.split("/")[-1][:16] for request in proxy.requests if "partNumber" in request.path}
    assert sent == {name for name in packed if name.endswith(".tar")} - {"shard-000000.tar", "shard-000001.tar"}


def test_an_outage_stops_a_pack_and_a_changed_file_is_packed_again(bucket, proxy, tmp_path):
    (source := tmp_path / "source").mkdir()
    for number in range(6):
        (source / f"{number}.txt").write_text(f"old {number}")
    options = {"shard_size": 3072, "workers": 1, "storage_options": QUICK}
    proxy.rule = lambda request: 503 if "shard-000002.tar" in request.path and request.method != "GET" else None
    with pytest.raises(sl.WriteError, match="503"):
        sl.pack_folder(source, bucket.url, **options)
    proxy.rule = None
    (source / "0.txt").write_text("new 0")
    sl.pack_folder(source, bucket.url, **options)
    sl.pack_folder(source, tmp_path / "local", **options)
    assert bucket.contents() == contents(tmp_path / "local")


def test_ray_packs_and_indexes_the_same_bytes_though_a_worker_is_killed(bucket, proxy, pictures, packed, tmp_path):
    killed = []

    def kill_a_worker(request):
        if "partNumber" in request.path and not killed:
            rows = subprocess.check_output(["ps", "-eo", "pid,sess,args"], text=True).splitlines()[1:]
            for pid, session, title in (row.split(None, 2) for row in rows):
                if (
                    int(session) == job.pid
                    and title.startswith("ray::")
                    and "IDLE" not in title
                    and "Agent" not in title
                ):
                    os.kill(int(pid), signal.SIGKILL)
                    killed.append(title)
                    break

    (script := tmp_path / "job.py").write_text(f"""
import ray, shardline as sl
ray.init("local", num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1", object_store_memory=100_000_000)
sl.pack_folder({str(pictures)!r}, {bucket.url!r}, shard_size="9MB", ray=True)
sl.index_shards({bucket.url!r}, {str(tmp_path / "index")!r}, ray=True)
""")
    proxy.rule = kill_a_worker
    # Unless it finds this file, Ray asks metadata addresses which cloud it runs in, even with its statistics off.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    env = {
        **os.environ,
        "HOME": str(tmp_path),
        "PYTHONPATH": str(ROOT),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    job = subprocess.Popen([sys.executable, script], env=env, start_new_session=True)
    assert job.wait() == 0
    assert killed
    assert not bucket.uploads()
    assert bucket.contents() == packed
    sl.index_shards(bucket.url, tmp_path / "by threads")
    assert contents(tmp_path / "index") == contents(tmp_path / "by threads")
