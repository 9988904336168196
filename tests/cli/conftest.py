import pytest
from typer.testing import CliRunner

from shardline.cli.main import app
from tests.cloud.conftest import bucket, proxy, s3_endpoint  # noqa: F401


@pytest.fixture
def run():
    """Run a command in this process, which saves its start. Errors are raised."""

    def run(*arguments):
        done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done

    return run
