import io
import json
import re
import shutil

import numpy as np
import PIL.Image
import pytest

import shardline as sl
from shardline.cli import preview
from tests.cli.kinds import KINDS, boxed, make
from tests.support import shared, write_tokens
from tests.vision_support import picture

MARKUP = """<img src=x onerror="document.title=1"><b>&amp;'</b></p></style><script>document.title=1</script>"""
QUIET = "disable-gpu disable-quic no-first-run disable-background-networking disable-component-update disable-sync"


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    flags = [f"--{flag}" for flag in (*QUIET.split(), "host-resolver-rules=MAP * ~NOTFOUND")]
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=flags)


@pytest.fixture
def show(run, browser, tmp_path):
    """Open a dataset's preview, which must load whole, ask for nothing else, and fit the window."""
    page, asked, complaints = browser.new_page(viewport={"width": 1280, "height": 900}), [], []
    page.on("request", lambda request: request.url.startswith(("data:", "file:")) or asked.append(request.url))
    page.on("console", lambda message: message.type == "error" and complaints.append(message.text))

    def show(source, *options):
        run("preview", source, "--out", tmp_path / "page.html", *options)
        page.goto((tmp_path / "page.html").as_uri())
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth") and not asked + complaints
        return page

    yield show
    page.close()


def test_text_from_the_data_stays_text(show, tmp_path):
    key = MARKUP.replace(".", " ") + "\x1b"
    with sl.Writer(tmp_path / "<i>", metadata={"classes": ["", MARKUP], MARKUP: MARKUP}) as out:
        members = {"txt": MARKUP, "json": {MARKUP: MARKUP}, "cls": 1, "<b>.txt": "", "jpg": picture(), **boxed(1)}
        out.write(key, members, **{MARKUP[:9]: MARKUP})
        out.write("other", {"labels.npy": np.array([1, 1, 0]), "cls": 0})
    page = show(tmp_path / "<i>", "--where", "key != '<u>'")
    assert page.title() == "<i>" and not page.locator("script, u, [onerror], p b").count()
    assert page.locator("h3").first.text_content() == key[:-1] + "\\x1b"
    assert MARKUP in page.locator("p.text").all_text_contents()
    assert page.locator(".box").get_attribute("title") == page.locator(".box").text_content() == MARKUP
    assert page.locator(".timeline i").first.get_attribute("title") == f"{MARKUP}: 0 to 1"


@pytest.mark.parametrize("size", [(800, 400), (100, 300)])
def test_a_box_lies_on_its_object(show, tmp_path, size):
    pixels = np.zeros((size[1], size[0], 3), np.uint8)
    pixels[100:250, 20:80] = 255
    with sl.Writer(tmp_path / "data") as out:
        out.write("a", {"png": pixels, **boxed(1), "boxes.npy": np.float32([[20, 100, 80, 250]])})
    page = show(tmp_path / "data")
    box, frame = (page.locator(name).bounding_box() for name in (".box", ".frame"))
    page.locator(".box").evaluate("box => box.remove()")
    shot = PIL.Image.open(io.BytesIO(page.screenshot())).convert("L")
    left, top = int(frame["x"]) + 2, int(frame["y"]) + 2
    inside = shot.crop((left, top, left + frame["width"] - 4, top + frame["height"] - 4))
    found = np.add(inside.point(lambda value: 255 * (value > 128)).getbbox(), (left, top, left, top))
    assert found == pytest.approx([box["x"], box["y"], box["x"] + box["width"], box["y"] + box["height"]], abs=1.5)


def test_sound_plays_and_timelines_words_and_bars_show_the_data(show, tmp_path):
    page = show(make("audio", tmp_path))
    wait = "a => new Promise(done => a.readyState ? done(a.duration) : a.onloadedmetadata = () => done(a.duration))"
    assert [page.locator("audio").nth(n).evaluate(wait) for n in (0, 1)] == pytest.approx([0.25, 0.5], abs=0.01)
    page = show(make("segmentation", tmp_path), "--where", "key == 'one'")
    widths = np.array([stripe.bounding_box()["width"] for stripe in page.locator(".timeline i").all()])
    assert widths / widths.sum() == pytest.approx([0.4, 0.4, 0.2], abs=0.01)
    assert page.locator(".legend span").all_text_contents() == ["a", "b", "c"]
    assert show(make("sentences", tmp_path)).locator("p.text").first.text_content() == "the food was good"
    page = show(make("photos", tmp_path), "--where", "key != '0'")
    dog, cat = (bar.bounding_box()["width"] for bar in page.locator(".plot").first.locator("i").all())
    assert page.locator(".rows .label").all_text_contents() == ["dog", "cat"]
    assert cat / dog == pytest.approx(2 / 3, abs=0.01)


def test_a_volume_is_projected_along_each_axis(show, tmp_path):
    page = show(make("voxels", tmp_path), "-n", 2, "--no-shuffle")
    sides = page.evaluate("[...document.images].map(image => [image.naturalHeight, image.naturalWidth])")
    assert sides == [[8, 24], [16, 24], [16, 8]] * 2


def test_every_real_shard_can_be_shown_even_on_a_phone(show):
    for tar in sorted(shared("wds").glob("*.t*")):
        page = show(tar, "-n", 4)
        page.set_viewport_size({"width": 360, "height": 700})
        assert page.locator("article").count() == min(len(sl.open(tar)), 4)
        assert bool(page.locator(".broken").count()) == any(n in tar.name for n in ("bad-image", "foundry-text"))


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_gets_a_page(run, tmp_path, kind):
    facts = json.loads(run("preview", make(kind, tmp_path), "--out", tmp_path / "a.html", "--json").stdout)
    html = (tmp_path / "a.html").read_text()
    assert html.count("<article>") == facts["samples"] == len(sl.open(tmp_path / kind))
    assert ('class="broken"' in html) == (kind == "odd")


def test_odd_arrays_and_broken_members_do_not_stop_the_page(run, tmp_path):
    arrays = [np.full(99, np.nan), np.zeros((0, 3)), np.full((9, 9), np.inf), np.ones((5,) * 6), np.ones(20, complex)]
    arrays += [np.array(1.0), np.float64([1e308, -1e308] * 9), np.zeros(3, "i4,f4"), np.arange(10**5) % 2]
    with sl.Writer(tmp_path / "data") as out:
        for number, array in enumerate(arrays):
            out.write(str(number), {"labels.npy": array, "boxes.npy": array, "jpg": picture(), "wav": b"no"})
        out.write("x", {"jpg": picture(), **boxed(1), "labels.npy": b"broken", "flags.npy": np.zeros(7)})
    run("preview", tmp_path / "data", "--out", tmp_path / "a.html")
    html = (tmp_path / "a.html").read_text()
    assert html.count('class="broken"') == len(arrays) + 1 and len(html) < 500_000


def test_a_page_ends_when_it_grows_too_large(run, tmp_path, monkeypatch):
    monkeypatch.setattr(preview, "LARGEST_PAGE", 25_000)
    assert run("preview", make("audio", tmp_path), "--out", tmp_path / "a.html").stdout.startswith("Wrote 3 samples")


def test_a_bucket_gives_the_same_page_and_only_its_samples_are_fetched(run, bucket, proxy, tmp_path):
    bucket.upload(data := write_tokens(tmp_path / bucket.prefix, 3000, "2MB"))
    run("preview", data, "--out", tmp_path / "a.html", "-n", 5)
    run("preview", bucket.url, "--out", f"{bucket.url}/a.html", "-n", 5)
    assert bucket.get("a.html") == (tmp_path / "a.html").read_bytes() and proxy.sent < 300_000
    run("preview", data, "--out", tmp_path / "b.html", "-n", 5, "--seed", 1)
    a, b = (re.findall("<h3>(.*?)<", (tmp_path / name).read_text()) for name in ("a.html", "b.html"))
    assert len(a) == 5 and a != b
    with pytest.raises(sl.UsageError, match=r"\.html"):
        run("preview", data, "--out", data / "shard-000000.tar")
