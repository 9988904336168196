from tests.support import ROOT, python


def first_and_last_loss(layout, data):
    python(ROOT / f"scripts/write_{layout}.py", data)
    lines = python(ROOT / f"scripts/train_{layout}.py", data).stdout.splitlines()
    return float(lines[0].split()[3]), float(lines[-1].split()[3])


def test_the_classifier_learns(tmp_path):
    first, last = first_and_last_loss("classification", tmp_path)
    assert last < first / 4


def test_the_detector_learns(tmp_path):
    first, last = first_and_last_loss("detection", tmp_path)
    # Finding no objects gives about 8, so boxes that missed their discs could not get this far.
    assert last < min(first / 3, 4)
