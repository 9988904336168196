import os
import threading

import pytest

from tests.servers.programs import OFFLINE

os.environ.update(OFFLINE)
for name in ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "AWS_PROFILE", "HF_TOKEN", "PYTHONUNBUFFERED"):
    os.environ.pop(name, None)


@pytest.fixture(autouse=True, scope="session")
def session_cache(tmp_path_factory):
    os.environ["SHARDLINE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def no_threads_left():
    """Fail a test that leaves one of our threads running."""
    before = set(threading.enumerate())
    yield
    assert not [t.name for t in set(threading.enumerate()) - before if t.name.startswith("shardline")]


@pytest.fixture(autouse=True)
def traceable_buffers(request, monkeypatch):
    """tracemalloc does not see the mappings that large batches lie in."""
    if hasattr(request.module, "tracemalloc"):
        monkeypatch.setattr("shardline.collators.buffers._MAPPED", float("inf"))
