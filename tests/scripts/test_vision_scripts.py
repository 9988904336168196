import re

import pytest

from tests.support import ROOT, python


@pytest.mark.parametrize(
    ("layout", "writing", "training"),
    [
        ("classification", [], []),
        ("detection", [], []),
        ("reid", [], []),
        ("voxels", ["--store", "dense"], []),
        ("voxels", [], ["--layout", "octrees"]),
    ],
)
def test_a_model_learns_from_what_the_script_wrote(layout, writing, training, tmp_path):
    python(ROOT / "scripts" / f"write_{layout}.py", tmp_path, *writing)
    output = python(ROOT / "scripts" / f"train_{layout}.py", tmp_path, *training).stdout
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", output)]
    assert losses[-1] < losses[0] / 2, output
    if layout == "detection":
        # Finding no objects gives about 8, so boxes that missed their discs could not get this far.
        assert losses[-1] < 4, output
    else:
        assert float(re.findall(r"(\S+)%", output)[-1]) > 75, output
