import uuid

import pytest

from tests.cloud.data import Bucket, write_photos
from tests.servers import programs
from tests.servers.proxy import Proxy
from tests.support import write_tokens


@pytest.fixture(scope="session")
def s3_endpoint(tmp_path_factory):
    with programs.s3(tmp_path_factory.mktemp("s3")) as endpoint:
        yield endpoint


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch, no_threads_left):
    """Give each test a cache of its own, and hide the user's own credentials."""
    monkeypatch.setenv("SHARDLINE_CACHE", str(tmp_path / "cache"))
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "CLOUDSDK_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / name))


@pytest.fixture
def proxy(s3_endpoint, monkeypatch):
    """All S3 traffic of the test passes through this."""
    with Proxy(s3_endpoint) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        yield proxy


@pytest.fixture
def bucket(s3_endpoint, proxy):
    return Bucket(programs.s3_client(s3_endpoint), "data", uuid.uuid4().hex)


@pytest.fixture
def public_bucket(s3_endpoint, proxy):
    return Bucket(programs.s3_client(s3_endpoint), programs.PUBLIC, uuid.uuid4().hex)


@pytest.fixture
def seaweedfs():
    if not programs.find("weed"):
        pytest.skip("SeaweedFS is not installed (`make servers`), and moto checks no credentials")


@pytest.fixture(scope="session")
def tokens(tmp_path_factory):
    """3,000 small samples in 8 shards."""
    return write_tokens(tmp_path_factory.mktemp("tokens") / "data", 3000, "800KB")


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """400 samples of about 60 KB in 5 shards."""
    return write_photos(tmp_path_factory.mktemp("photos") / "data", 400, "6MB")
