import json
import time
import traceback

import pytest

import shardline as sl
from tests.cloud.data import CROPS, QUICK, assert_same, keys, like, padded, write_photos
from tests.servers import programs
from tests.servers.proxy import FAULTS, flaky
from tests.support import write_tokens

SHARD = "shard-000002.tar"


@pytest.fixture
def near_sighted(monkeypatch):
    """Fetch so little ahead that most of a small epoch is still to come after its first batches."""
    monkeypatch.setattr("shardline.pipelines.tasks._FETCHED_AHEAD", 100_000)


def open_photos(url, **options):
    dataset = sl.open(url, storage_options=QUICK, **options)
    return dataset.shuffle(0, window=16).batch(8).decode(CROPS).prefetch(to="numpy", depth=1)


@pytest.mark.parametrize("scheme", ["s3", "http"])
def test_a_tenth_of_requests_failing_changes_no_tensor(public_bucket, proxy, photos, scheme):
    url = public_bucket.upload(photos)
    url = url if scheme == "s3" else url.replace("s3:/", proxy.url)
    proxy.rule, proxy.latency = flaky(0.1), 0.005
    remote = sl.open(url, cache=False, storage_options={"timeout": 1}).shuffle(0, window=16).batch(8).decode(CROPS)
    local = sl.open(photos).shuffle(0, window=16).batch(8).decode(CROPS).prefetch(to="numpy")
    like(loader := remote.prefetch(to="numpy"), local)
    while set(proxy.faults) != set(FAULTS):
        assert_same(loader, local)


def test_a_server_that_ignores_range(public_bucket, proxy, photos):
    url = public_bucket.upload(photos)
    proxy.rule = lambda request: "whole"
    remote = sl.open(url, cache=False, storage_options={"anonymous": True}).batch(50).decode(CROPS)
    assert_same(remote.prefetch(to="numpy"), sl.open(photos).batch(50).decode(CROPS).prefetch(to="numpy"))


def replace(bucket, proxy):
    data = bytearray(bucket.get(SHARD))
    data[600::5000] = bytes(len(data[600::5000]))
    bucket.put(SHARD, bytes(data))


BREAKS = {
    "replaced": (replace, sl.ShardError, f"{SHARD}.*replaced"),
    "cut": (
        lambda bucket, proxy: bucket.put(SHARD, bucket.get(SHARD)[:9000]),
        sl.ShardError,
        f"{SHARD}.*(replaced|cut)",
    ),
    "missing": (lambda bucket, proxy: bucket.remove(SHARD), sl.ShardlineError, f"{SHARD}.*(does not exist|removed)"),
    "denied": (lambda bucket, proxy: setattr(proxy, "rule", lambda _: 403), sl.SourceError, "denied.*403"),
    "throttled": (lambda bucket, proxy: setattr(proxy, "rule", lambda _: 503), sl.SourceError, r"503.*\d+ times in"),
    "reset": (lambda bucket, proxy: setattr(proxy, "rule", lambda _: "reset"), sl.SourceError, r"fails.*\d+ times in"),
    "stalled": (lambda bucket, proxy: setattr(proxy, "rule", lambda _: "stall"), sl.SourceError, "times out"),
}


@pytest.mark.parametrize("fault", BREAKS)
def test_a_fault_in_mid_epoch_is_an_error_and_the_state_resumes(bucket, proxy, photos, near_sighted, fault):
    url, (damage, kind, words) = bucket.upload(photos), BREAKS[fault]
    expected = keys(open_photos(url, cache=False))
    loader, seen = open_photos(url), []
    with pytest.raises(kind, match=words):
        for batch in loader:
            seen += batch["__key__"]
            if len(seen) == 16:
                damage(bucket, proxy)
    assert len(seen) < len(expected)
    state = json.dumps(loader.state_dict())
    proxy.rule = None
    bucket.upload(photos)
    fresh = open_photos(url)
    fresh.load_state_dict(json.loads(state))
    assert seen + keys(fresh) == seen + keys(loader) == expected


def test_skipping_never_skips_a_network_error(bucket, proxy, tokens):
    loader = padded(sl.open(bucket.upload(tokens), storage_options=QUICK), on_error="skip")
    proxy.rule = lambda request: 503 if request.path.endswith(SHARD) else None
    with pytest.raises(sl.SourceError, match=SHARD):
        list(loader)


def test_a_shard_swapped_before_opening_is_not_hidden_by_the_cache(bucket, proxy, photos):
    assert keys(open_photos(bucket.upload(photos)))
    replace(bucket, proxy)
    with pytest.raises(sl.ShardError, match=f"{SHARD}', key '\\d+', member '.*checksum"):
        list(open_photos(bucket.url))


@pytest.mark.parametrize("source", ["{}", "{}/shard-{{000000..000007}}.tar"])
def test_a_missing_shard(bucket, tokens, source):
    bucket.upload(tokens)
    bucket.remove(SHARD)
    with pytest.raises(sl.SourceError, match=f"{SHARD}.*does not exist"):
        list(padded(sl.open(source.format(bucket.url))))


@pytest.mark.parametrize("source", ["{}", "{}/a.tar", "{}/*.tar", "s3://no-such-bucket/data"])
def test_a_source_that_is_not_there(bucket, source):
    with pytest.raises(sl.SourceError, match=r"no tar shards|does not exist|matches nothing|denied"):
        sl.open(source.format(bucket.url))


def test_a_break_during_an_outage_does_not_wait_for_it_to_end(bucket, proxy, photos, near_sighted):
    loader = sl.open(bucket.upload(photos), storage_options={"retry_for": 100_000}).batch(8).prefetch(to="numpy")
    for _ in loader:
        proxy.rule = lambda request: 503
        next(step for step in range(3000) if time.sleep(0.01) or proxy.faults or step > 100)
        break
    assert loader.stats()["batches"] == 1


def test_writing_through_faults_gives_the_same_bytes(bucket, proxy, photos):
    proxy.rule = flaky(0.15, faults=(429, 503, "reset", "cut"))
    write_photos(bucket.url, 400, "6MB")
    assert len(proxy.faults) > 2
    assert bucket.get("shardline.json") == (photos / "shardline.json").read_bytes()
    assert bucket.get(SHARD) == (photos / SHARD).read_bytes()


@pytest.mark.parametrize(
    ("method", "sign", "fault"),
    [
        ("POST", "?uploads", "cut"),
        ("PUT", "partNumber", "silence"),
        ("POST", "uploadId", "cut"),
        ("GET", "list-type", "silence"),
    ],
)
def test_each_step_of_an_upload_survives_a_fault(bucket, proxy, method, sign, fault):
    struck = []

    def strike_once(request):
        if request.method == method and sign in request.path and not struck:
            struck.append(request)
            return "reset" if fault == "silence" and not proxy.closing.wait(8) else fault
        return None

    proxy.rule = strike_once
    write_tokens(bucket.url, 10, storage_options=QUICK)
    assert struck
    assert len(keys(padded(sl.open(bucket.url)))) == 10
    assert not bucket.uploads()


def test_a_dataset_stays_whole_if_its_marker_cannot_be_removed(bucket, proxy):
    proxy.rule = lambda request: 403 if request.method == "DELETE" and "unfinished" in request.path else None
    with pytest.raises(sl.WriteError, match="denied"):
        write_tokens(bucket.url, 10)
    assert len(keys(padded(sl.open(bucket.url)))) == 10


def test_a_failed_renewal_of_keys_is_tried_again(bucket, tokens):
    calls = []

    def provider():
        calls.append(1)
        if len(calls) < 8:
            raise ConnectionError("hidden")
        return {**programs.KEYS, "expires_at": None}

    assert len(sl.open(bucket.upload(tokens), storage_options={"credential_provider": provider})) == 3000
    with pytest.raises(sl.SourceError, match="credentials cannot be renewed"):
        sl.open(bucket.url, storage_options={**QUICK, "credential_provider": lambda: 1 / 0})


@pytest.mark.parametrize("fault", [403, 503, "reset"])
def test_no_credential_reaches_an_error(bucket, proxy, caplog, fault):
    proxy.rule = lambda request: fault
    secret = "se" + "cret-value"
    azure = {"account_name": "tests", "sas_key": f"sv=1&sig={secret}", "endpoint": proxy.url}
    attempts = [
        lambda: sl.open(f"{proxy.url}/a.tar?X-Amz-Signature={secret}", storage_options=QUICK),
        lambda: sl.open(proxy.url.replace("//", f"//user:{secret}@") + "/a.tar", storage_options=QUICK),
        lambda: sl.open("az://data/a.tar", storage_options={**QUICK, **azure}),
        lambda: write_tokens("az://data/a", 1, storage_options={**QUICK, **azure}),
        lambda: list(sl.open(f"pipe:exit 3; curl -H 'Authorization: {secret}' {proxy.url}/a.tar?sig={secret}")),
    ]
    for attempt in attempts:
        with pytest.raises(sl.ShardlineError) as caught:
            attempt()
        assert secret not in "".join(traceback.format_exception(caught.value)) + repr(caught.value) + caplog.text
