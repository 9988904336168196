"""Each kind of store, and how each finds its credentials."""

import datetime
import json
import shutil

import pytest

import shardline as sl
from shardline.storage import credentials
from tests.cloud.data import QUICK, assert_same, keys, padded, samples
from tests.servers import programs
from tests.servers.proxy import Handler, Server
from tests.servers.web import Web, hub
from tests.support import python, write_tokens


def round_trip(url, tokens, **options):
    write_tokens(url, 3000, "800KB", **options)
    assert_same(padded(sl.open(url, **options).shuffle(0)), padded(sl.open(tokens).shuffle(0)))
    assert len(sl.open(f"{url}/*3.tar", **options)) == len(sl.open(tokens / "shard-000003.tar"))
    write_tokens(url, 5000, "20MB", overwrite=True, **options)
    assert len(keys(padded(sl.open(url, **options)))) == 5000


@pytest.fixture
def no_keys(monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)


def test_s3(bucket, tokens):
    round_trip(bucket.url, tokens)


def test_s3_with_options_in_place_of_the_environment(bucket, proxy, tokens, monkeypatch, no_keys):
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9")
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", "http://127.0.0.1:9")
    assert len(sl.open(bucket.upload(tokens), storage_options={**programs.KEYS, "endpoint_url": proxy.url})) == 3000


def test_s3_profile_gives_keys_region_and_endpoint(bucket, proxy, tokens, tmp_path, monkeypatch, no_keys):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    monkeypatch.setenv("AWS_PROFILE", "lab")
    (tmp_path / "AWS_CONFIG_FILE").write_text(f"[profile lab]\nregion = eu-west-3\nendpoint_url = {proxy.url}\n")
    (tmp_path / "AWS_SHARED_CREDENTIALS_FILE").write_text("[lab]\naws_access_key_id=dummy\naws_secret_access_key=dummy")
    assert len(sl.open(bucket.upload(tokens))) == 3000
    assert all("/eu-west-3/s3/" in request.headers["Authorization"] for request in proxy.requests)


def test_s3_profile_gives_a_private_endpoint_its_addressing_and_its_certificate(tmp_path, monkeypatch):
    monkeypatch.delenv("AWS_CA_BUNDLE", raising=False)
    (tmp_path / "ca.pem").write_text("ours")
    profile = f"[default]\nca_bundle = {tmp_path}/ca.pem\ns3 =\n  addressing_style = virtual\n"
    (tmp_path / "AWS_CONFIG_FILE").write_text(profile)
    # With a region given, working the settings out makes no request.
    monkeypatch.setenv("AWS_ENDPOINT_URL", "https://vpce-1.s3.us-east-1.vpce.amazonaws.com")
    _, settings = credentials.s3("data", {"region": "us-east-1"})
    assert settings["aws_endpoint_url_s3"] == "https://data.vpce-1.s3.us-east-1.vpce.amazonaws.com"
    assert settings["client_options"] == {"root_certificate": b"ours"}


@pytest.mark.parametrize(
    ("scheme", "options", "sign"),
    [
        ("az", {"account_name": "tests", "sas_token": "?sv=1&sig=given"}, "sig=given"),
        ("az", {"account_name": "other", "azure_storage_sas_key": "sv=1&sig=given"}, "sig=given"),
        ("gs", {"google_bearer_token": "given"}, "Bearer given"),
        ("s3", {"client_options": {"default_headers": {"X-Team": "given"}}, "profile": None}, "given"),
    ],
)
def test_given_options_win_over_what_could_be_found(tmp_path, monkeypatch, scheme, options, sign):
    monkeypatch.setattr(credentials, "extra", lambda name: pytest.fail(f"{name} was asked"))
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", f"AccountName=tests;AccountKey={programs.AZURE_KEY}")
    with Web(tmp_path) as web:
        with pytest.raises(sl.SourceError):
            sl.open(f"{scheme}://data/a.tar", storage_options={**QUICK, **options, "endpoint": web.url})
        assert web.seen
        assert all(sign in f"{path} {headers}" for path, headers in web.seen)


@pytest.mark.parametrize("options", [{"headers": "a: b"}, {"headers": {"A": "hidden\n"}}, {"headers": {"A": ["b"]}}])
def test_headers_that_cannot_be_sent_are_refused_at_once(options):
    with pytest.raises(sl.UsageError) as caught:
        sl.open("http://127.0.0.1:9/a.tar", storage_options=options)
    assert "hidden" not in str(caught.value)


def test_files_that_differ_only_in_their_query_are_told_apart(tokens):
    def guard(handler):
        if not handler.path.startswith("/get.tar"):
            return False
        data = (tokens / f"shard-00000{handler.path[-1]}.tar").read_bytes()
        return handler.answer(200, data, Last_Modified="Mon, 01 Jan 2024 00:00:00 GMT") is None

    with Web(tokens, guard=guard) as web:
        found = samples(sl.open(web.url + "/get.tar?id={0..1}"))
    assert found == samples(sl.open(f"{tokens}/shard-00000{{0..1}}.tar"))


def test_shards_from_a_server_with_no_ranges_are_downloaded_once_however_large(tmp_path, monkeypatch):
    monkeypatch.setattr("shardline.shards.copies._MOST_WEIGHT", 1)
    monkeypatch.setattr("shardline.shards.hauling._CELL", 16 << 10)
    monkeypatch.setattr("shardline.pipelines.tasks._FETCHED_AHEAD", 100_000)
    shards = len(list(write_tokens(tmp_path / "data", 2000, "200KB").glob("*.tar")))
    with Web(tmp_path, ranges=False) as web:
        assert len(keys(padded(sl.open(f"{web.url}/data", cache=False).shuffle(0, window=64)))) == 2000
    asked = [headers["Range"] for path, headers in web.seen if path.endswith(".tar")]
    assert sum(part.startswith("bytes=0-") and part != "bytes=0-0" for part in asked) == shards > 16


def test_s3_with_no_keys_is_anonymous(public_bucket, bucket, proxy, tokens, seaweedfs, no_keys):
    assert samples(sl.open(public_bucket.upload(tokens))) == samples(sl.open(tokens))
    assert not any("Authorization" in request.headers for request in proxy.requests)
    with pytest.raises(sl.SourceError, match="denied"):
        sl.open(bucket.upload(tokens))


def test_s3_needs_no_right_to_list(bucket, tokens, seaweedfs):
    options = {"access_key_id": "reader", "secret_access_key": "reader"}
    assert samples(sl.open(bucket.upload(tokens), storage_options=options)) == samples(sl.open(tokens))
    with pytest.raises(sl.WriteError, match="denied"):
        write_tokens(bucket.url + "-new", 1, storage_options=options)


def test_keys_that_another_program_renews_are_picked_up(bucket, proxy, tokens, tmp_path, no_keys):
    def renew(token):
        keys = f"[default]\naws_access_key_id=dummy\naws_secret_access_key=dummy\naws_session_token={token}"
        (tmp_path / "AWS_SHARED_CREDENTIALS_FILE").write_text(keys if token else keys.rpartition("\n")[0])

    proxy.rule = lambda request: 400 if request.headers.get("X-Amz-Security-Token") == "expired" else None
    renew("expired")
    with pytest.raises(sl.SourceError, match="denied"):
        sl.open(bucket.upload(tokens))
    renew(None)
    assert len(keys(padded(sl.open(bucket.url)))) == 3000


def test_expiring_keys_are_asked_for_again(bucket, tokens, tmp_path, monkeypatch, no_keys):
    monkeypatch.setattr("shardline.storage.credentials._ASK_AGAIN", datetime.timedelta(0))
    soon = (datetime.datetime.now(datetime.timezone.utc) + datetime.timedelta(minutes=5)).isoformat()
    answer = json.dumps({"Version": 1, "AccessKeyId": "dummy", "SecretAccessKey": "dummy", "Expiration": soon})
    (tmp_path / "keys.sh").write_text(f"echo >> {tmp_path}/calls; echo '{answer}'")
    (tmp_path / "AWS_CONFIG_FILE").write_text(f"[default]\ncredential_process = sh {tmp_path}/keys.sh\n")
    dataset = sl.open(bucket.upload(tokens))
    calls = len((tmp_path / "calls").read_text())
    assert dataset[0]["__key__"] == "000000"
    assert len((tmp_path / "calls").read_text()) > calls


def test_an_unknown_option_or_profile_is_refused(bucket):
    with pytest.raises(sl.UsageError, match="colour"):
        sl.open(bucket.url, storage_options={"colour": "red"})
    with pytest.raises(sl.UsageError, match="ProfileNotFound"):
        sl.open(bucket.url, storage_options={"profile": "nobody"})


def test_azure(tokens, tmp_path, monkeypatch):
    if not programs.find("azurite-blob"):
        pytest.skip("Azurite is not installed (`make servers`)")
    with programs.azurite(tmp_path / "azurite") as connection_string:
        monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", connection_string)
        round_trip("az://data/tokens", tokens)
        with pytest.raises(sl.SourceError, match="does not exist"):
            sl.open("az://data/tokens/none.tar")


def test_google_against_a_server_of_the_same_xml_api(public_bucket, proxy, tokens, seaweedfs, monkeypatch):
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", proxy.url)
    url = public_bucket.upload(tokens).replace("s3:", "gs:")
    assert_same(padded(sl.open(url).shuffle(0)), padded(sl.open(tokens).shuffle(0)))
    # The S3 server would refuse the stand-in for a token that Google's writes carry.
    proxy.rule = lambda request: request.headers.__delitem__("Authorization")
    write_tokens(url + "-new", 5000, "20MB", storage_options=QUICK)
    assert len(keys(padded(sl.open(url + "-new")))) == 5000


def test_google_application_default_credentials(tokens, tmp_path, monkeypatch):
    class Tokens(Handler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.answer(200, json.dumps({"access_token": "granted", "expires_in": 3600}).encode())

    def guard(handler):
        return "list-type" in handler.path and handler.answer(200, b"<ListBucketResult/>") is None

    with Server(Tokens) as issuer, Web(tokens, guard=guard) as web:
        monkeypatch.setattr("google.oauth2.credentials._GOOGLE_OAUTH2_TOKEN_ENDPOINT", issuer.url)
        user = {"type": "authorized_user", "client_id": "dummy", "client_secret": "dummy", "refresh_token": "dummy"}
        (tmp_path / "user.json").write_text(json.dumps(user))
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "user.json"))
        monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "dummy")
        with pytest.raises(sl.SourceError, match="holds no tar"):
            sl.open("gs://data/a", storage_options={**QUICK, "endpoint": web.url})
        assert {headers["Authorization"] for _, headers in web.seen} == {"Bearer granted"}


@pytest.mark.parametrize(("ranges", "versions"), [(True, True), (False, True), (False, False)])
def test_http_needs_no_listing(tokens, ranges, versions):
    with Web(tokens.parent, ranges, versions) as web:
        for source in ("data", "data/shard-{000000..000007}.tar"):
            remote = sl.open(f"{web.url}/{source}", cache=False)
            assert_same(padded(remote.shuffle(0)), padded(sl.open(tokens).shuffle(0)))
        with pytest.raises(sl.SourceError, match="braces"):
            sl.open(f"{web.url}/data/*.tar")
        with pytest.raises(sl.WriteError, match="cannot be written"):
            sl.Writer(f"{web.url}/new")


def test_http_shards_with_odd_names_and_no_index(tokens, tmp_path):
    for name in ("a b+c%.tar", "download"):
        shutil.copy(tokens / "shard-000000.tar", tmp_path / name)
    with Web(tmp_path, ranges=False, versions=False) as web:
        for name in ("a%20b+c%25.tar", "download?id=3"):
            assert samples(sl.open(f"{web.url}/{name}")) == samples(sl.open(tokens / "shard-000000.tar"))


def test_a_signature_is_sent_but_kept_nowhere(tokens, tmp_path):
    def guard(handler):
        return not handler.path.endswith("?sig=hidden") and handler.answer(403) is None

    with Web(tokens, guard=guard) as web:
        dataset = sl.open(web.url + "/shard-{000000..000007}.tar?sig=hidden")
        loader = padded(dataset)
        assert len(keys(loader)) == 3000
        assert "hidden" not in f"{dataset[0]} {dataset} {loader} {loader.state_dict()}"
    assert not any(b"hidden" in path.read_bytes() for path in (tmp_path / "cache").glob("*/*"))


def test_retry_after_is_honoured(tokens, monkeypatch):
    waits, refused = [], []
    monkeypatch.setattr("shardline.storage.network.stop_signal", lambda: Waiter())

    class Waiter:
        is_set = staticmethod(lambda: False)
        wait = staticmethod(waits.append)

    def guard(handler):
        return not refused and (refused.append(1) or handler.answer(429, Retry_After=7) is None)

    with Web(tokens, guard=guard) as web:
        assert len(sl.open(web.url)) == 3000
    assert waits == [7]


def test_the_hub_lists_pages_and_keeps_its_token_from_the_file_server(tokens, tmp_path):
    job = """
import shardline as sl
for source in ("data", "data/*.tar", "**/*[12].tar"):
    print(sum(1 for _ in sl.open("hf://datasets/owner/name@v1/" + source)))
"""
    with Web(tokens.parent) as files, Web(tokens.parent, guard=hub(tokens.parent, files.url, "hf_dummy")) as api:
        env = {"HF_ENDPOINT": api.url, "HF_TOKEN": "hf_dummy", "HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "0"}
        done = python("-c", job, env={**env, "HF_HUB_DISABLE_TELEMETRY": "1"})
    assert done.stdout.split() == ["3000", "3000", str(len(sl.open(f"{tokens}/*[12].tar")))]
    assert all("/v1" in path for path, _ in api.seen)
    assert not any("Authorization" in headers for _, headers in files.seen)
