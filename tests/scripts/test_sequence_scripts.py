import re

import pytest

from tests.support import ROOT, python


@pytest.mark.parametrize("layout", ["segmentation", "sentences"])
def test_the_loss_falls(tmp_path, layout):
    python(ROOT / "scripts" / f"write_{layout}.py", tmp_path)
    printed = python(ROOT / "scripts" / f"train_{layout}.py", tmp_path).stdout
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", printed)]
    assert len(losses) >= 4 and losses[-1] < losses[0] / 3
