"""What is left is the old dataset, the new one or an error, and a second run makes the same bytes as one unharmed."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT, python
from tests.trust.trials import TIMES, trials

pytestmark = pytest.mark.timeout(300 * max(TIMES, 1))


@pytest.mark.parametrize("fault", ["kill", "full"])
def test_a_kill_or_a_failing_write_at_any_point(fault, tmp_path):
    print(python("-m", "tests.trust.crashing", fault, len(trials(10)), tmp_path, cwd=ROOT).stdout)


def test_a_disk_that_is_really_full(tmp_path):
    (tmp_path / "disk").mkdir()
    # The mount is seen only by this command, and ends with it.
    mounted = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=2m tmpfs "$0" && exec "$@"', tmp_path / "disk"]
    if not shutil.which("unshare") or subprocess.run([*mounted, "true"], capture_output=True).returncode:
        pytest.skip("no small file system can be mounted here")
    arguments = [sys.executable, "-m", "tests.trust.crashing", "tmpfs", str(len(trials(6))), tmp_path]
    subprocess.run([*mounted, *arguments], check=True, cwd=ROOT, env={**os.environ, "PYTHONPATH": str(ROOT)})


def test_writers_to_one_place_never_mix_their_shards(tmp_path):
    print(python("-m", "tests.trust.crashing", "race", len(trials(10)), tmp_path, cwd=ROOT).stdout)
