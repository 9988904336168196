"""`python` blocks run, `py` blocks use real names, commands parse, and links lead somewhere."""

import ast
import inspect
import operator
import re
from urllib.parse import unquote, urlsplit

import PIL.Image
import pytest

import shardline as sl
from tests import pages
from tests.support import ROOT, python

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
CHAINED = {kind.__name__: kind for kind in (sl.Dataset, sl.Batches, sl.Loader)}
NAME = operator.attrgetter("name")


def follow(page, folder):
    return python("-m", "tests.pages", page, cwd=folder, check=False, env={"HF_HUB_OFFLINE": "1"})


def meaning(node, names):
    """Return the part of shardline that an expression stands for, or None. An instance counts as its class."""
    if isinstance(node, ast.Name):
        return names.get(node.id)
    owner = meaning(node.value, names) if isinstance(node, ast.Attribute) else None
    if inspect.ismodule(owner) or owner in CHAINED.values():
        known = hasattr(owner, node.attr) or node.attr in inspect.get_annotations(owner)
        assert known, f"line {node.lineno}: {owner.__name__} has no {node.attr}"
        return getattr(owner, node.attr, None)
    if isinstance(node, ast.Call) and callable(function := meaning(node.func, names)):
        signature = inspect.signature(function)
        try:
            signature.bind_partial(*node.args, **{word.arg: word for word in node.keywords if word.arg})
        except TypeError as error:
            raise AssertionError(f"line {node.lineno}: {function.__name__}() {error}") from None
        return CHAINED.get(getattr(signature.return_annotation, "__name__", signature.return_annotation))
    return None


def check_names(page):
    names = {"sl": sl}
    for _, text in pages.blocks(page, "python", "py"):
        compile(text, page, "exec")
        nodes = (node for node in ast.walk(ast.parse(text)) if hasattr(node, "lineno"))
        for node in sorted(nodes, key=lambda node: (node.end_lineno, isinstance(node, ast.Assign))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("shardline"):
                exec(ast.unparse(node), names)
            elif isinstance(node, ast.Assign):
                names[ast.unparse(node.targets[0])] = meaning(node.value, names)
            else:
                meaning(node, names)


def check_commands(page):
    for _, text in pages.blocks(page, *pages.SHELLS):
        for arguments in pages.command_lines(text):
            try:
                pages.parse(arguments)
            except Exception as error:
                raise AssertionError(f"shardline {' '.join(arguments)}: {error}") from None


def anchors(page):
    tokens = pages.tokens(page)
    titles = (tokens[at + 1].content for at, token in enumerate(tokens) if token.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def check_links(page):
    broken = []
    for token in (child for block in pages.tokens(page) for child in block.children or ()):
        link = urlsplit(token.attrs.get("href") or token.attrs.get("src") or "")
        target = page.parent / unquote(link.path) if link.path else page
        if not link.scheme and (not target.exists() or (link.fragment and link.fragment not in anchors(target))):
            broken.append(link.geturl())
    assert not broken


@pytest.mark.parametrize("page", [page for page in PAGES if any(pages.blocks(page, "python"))], ids=NAME)
def test_examples_run(page, tmp_path):
    if page.name == "README.md":
        for number in range(8):
            (folder := tmp_path / "photos" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
            PIL.Image.new("L", (80, 70), 30 * number).save(folder / f"{number}.jpg")
    done = follow(page, tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("page", PAGES, ids=NAME)
@pytest.mark.parametrize("check", [check_names, check_commands, check_links])
def test_references_hold(check, page):
    check(page)


def test_the_reference_has_every_public_name_and_no_other():
    public = {f"sl.{name}": getattr(sl, name) for name in sl.__all__ if name != "collators"}
    public |= {f"sl.collators.{name}": getattr(sl.collators, name) for name in sl.collators.__all__}
    for kind in (*CHAINED.values(), sl.Samples, sl.Writer):
        names = (name for name in (*vars(kind), *inspect.get_annotations(kind)) if name[0] != "_")
        public |= {f"{kind.__name__}.{name}": getattr(kind, name, None) for name in names}
    text = (ROOT / "docs/api.md").read_text("utf-8")
    listed = dict(re.findall(r"`((?:sl|[A-Z]\w+)\.[\w.]+)(?:\((.*?)\))?`", text))
    assert listed.keys() - {"sl.File.at"} == public.keys()
    for name in filter(listed.get, public):
        written = ast.parse(f"lambda {listed[name]}: 0")
        parameters = {node.arg for node in ast.walk(written) if isinstance(node, ast.arg)}
        assert parameters <= inspect.signature(public[name]).parameters.keys(), name


@pytest.mark.parametrize(
    ("check", "text"),
    [
        (check_names, "```py\nsl.opne('a')\n```"),
        (check_names, "```py\nsl.open('a').shuffle(sed=0)\n```"),
        (check_names, "```py\nloader = sl.open('a').batch(1).prefetch()\nloader.save()\n```"),
        (check_names, "```py\nsl.collators.Sentences(width=3)\n```"),
        (check_commands, "```sh\nshardline pack folder a b --colour red\n```"),
        (check_commands, "```sh\n$ shardline pack folder a # b\n```"),
        (check_links, "[a](other.md)"),
        (check_links, "# One\n| a |\n|---|\n| [a](#two) |"),
    ],
)
def test_a_mistake_in_a_page_is_noticed(check, text, tmp_path):
    (page := tmp_path / "page.md").write_text(text)
    with pytest.raises(AssertionError):
        check(page)


def test_a_command_runs_once_the_page_has_made_its_source(tmp_path):
    pack = "```sh\nshardline pack folder notes packed\n```\n"
    make = "```python\nimport os\nos.mkdir('notes')\nopen('notes/a.txt', 'w').close()\n```\n"
    (page := tmp_path / "page.md").write_text(pack + make + pack + "```python\n1 / 0\n```")
    assert 'page.md", line 13' in follow(page, tmp_path).stderr
    assert len(sl.open(tmp_path / "packed")) == 1
