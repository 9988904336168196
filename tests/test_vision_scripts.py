import re

import pytest

from tests.support import ROOT, python


@pytest.mark.parametrize(
    ("kind", "writing", "training"),
    [("reid", [], []), ("voxels", ["--store", "dense"], []), ("voxels", [], ["--layout", "octrees"])],
)
def test_a_model_learns_from_what_the_script_wrote(kind, writing, training, tmp_path):
    python(ROOT / "scripts" / f"write_{kind}.py", tmp_path, *writing)
    output = python(ROOT / "scripts" / f"train_{kind}.py", tmp_path, *training).stdout
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", output)]
    assert losses[-1] < losses[0] / 2 and float(re.search(r"(\S+)%", output)[1]) > 75, output
