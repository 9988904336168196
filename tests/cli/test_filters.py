import pytest

import shardline as sl
from shardline.cli.filters import Filter


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    with sl.Writer(folder := tmp_path_factory.mktemp("filters")) as out:
        out.write("a", {"cls": 0, "txt": "xx"}, score=0.5, lang="en", fine=True, **{"t-1": 1, "class": 4})
        out.write("b", {"cls": 1}, score=-2, lang="a `b` c", fine=False, **{"t-1": 2, "class": 5})
        out.write("c", {"cls": 2, "txt": ""}, **{"t-1": 3})
    return sl.open(folder)


@pytest.mark.parametrize(
    "text, kept",
    [
        ("cls == 1", "b"),
        (" 0 < cls <= 2 and not cls == 2 or key == 'a'", "ab"),
        ("cls in (0, 'bird')", "ac"),
        ("cls not in [0]", "bc"),
        ("'dog' == cls", "b"),
        ("score < -1", "b"),
        ("score != 0.5", "bc"),
        ("score * 4 / `t-1` - cls % 2 == 2", "a"),
        ("txt.bytes is None", "b"),
        ("lang is not None", "ab"),
        ("lang > 'b'", "a"),
        ("lang == 'a `b` c'", "b"),
        ("`class` == 5", "b"),
        ("fine", "a"),
        ("not fine", "bc"),
        ("fine == False", "b"),
        ("like(lang, 'e?') or like(__key__, '[c-d]*')", "ac"),
    ],
)
def test_a_filter_keeps_what_it_says(dataset, text, kept):
    assert "".join(dataset.where(Filter(text, ["cat", "dog", "bird"])).columns["__key__"]) == kept


@pytest.mark.parametrize(
    "text, cause",
    [
        ("cls = 1", "cannot be read"),
        ("", "cannot be read"),
        ("cls", "neither true nor false"),
        ("cls == 'fish'", "text with a number"),
        ("lang == 1", "text with a number"),
        ("lang == en", "no column 'en'"),
        ("1 == 1", "no column"),
        ("True", "constant"),
        ("cls in cls", "needs a list"),
        ("like(cls, '1')", "no column of text"),
        ("lang * 99999999999 == 1", "arithmetic"),
        ("cls == 9 ** 9 ** 9", "cannot hold"),
        ("cls == " + "9" * 99, "too large"),
        ("cls.__class__ == 1", "no column"),
        pytest.param("not " * 2400 + "fine", "deep", id="deep"),
        pytest.param("cls == 1 or " * 1000 + "fine", "longer", id="long"),
    ],
)
def test_a_bad_filter_names_its_fault(dataset, text, cause):
    with pytest.raises(sl.ShardlineError, match=cause):
        dataset.where(Filter(text))


def test_a_filter_runs_no_code(dataset, tmp_path):
    for text in ("open({!r}, 'w')", "cls == open({!r}, 'w').write('')", "[open({!r}, 'w') for x in 'a']"):
        with pytest.raises(sl.UsageError, match="cannot hold"):
            dataset.where(Filter(text.format(str(tmp_path / "made"))))
    assert not list(tmp_path.iterdir())
