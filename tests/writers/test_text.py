import collections
import gzip
import io
import json
import tracemalloc

import numpy as np
import pytest
import webdataset

import shardline as sl
from shardline.collators.sentences import SPECIALS, Sentences
from shardline.storage import text
from shardline.writers import text as writer
from tests.sequence_files import SENTENCES, batches_of, packed_text, shard_bytes
from tests.support import command, shared


def words_of(data):
    return [[data.metadata["vocabulary"][id] for id in np.load(io.BytesIO(sample["npy"]))] for sample in data]


def test_the_worked_vocabulary_and_shards_that_webdataset_reads(tmp_path):
    data = packed_text(tmp_path, vocab_size=5)
    assert data.metadata["vocabulary"] == [*SPECIALS, "the", "food", "was", "good", "bad"]
    assert data.metadata["word_counts"] == [0, 0, 0, 2, 0, 2, 2, 2, 2, 1]
    assert data.columns["length"].tolist() == [4, 2, 4, 1]
    samples = webdataset.WebDataset(data[0]["__url__"], shardshuffle=False).decode()
    assert [sample["npy"].tolist() for sample in samples] == [[5, 6, 7, 8], [9, 6], [5, 3, 7, 3], [8]]


@pytest.mark.parametrize(
    "content",
    [
        SENTENCES.replace("\n", "\r\n"),
        SENTENCES.replace("\n", "\r"),
        "\ufeff" + SENTENCES,
        SENTENCES.rstrip(),
        " " + SENTENCES.replace(" ", " \t ").replace("\n", " \n\n \n"),
        gzip.compress(SENTENCES.encode(), mtime=0),
    ],
    ids=["crlf", "cr", "bom", "no last newline", "spaces and blank lines", "gzip"],
)
def test_files_as_people_save_them_give_the_same_shards(tmp_path, content):
    packed_text(tmp_path, SENTENCES, "clean"), packed_text(tmp_path, content, "saved")
    assert shard_bytes(tmp_path / "saved-packed") == shard_bytes(tmp_path / "clean-packed")


@pytest.mark.parametrize("seed", range(4))
def test_any_text_in_any_blocks_is_split_and_ranked_as_python_would(tmp_path, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(text, "_BLOCK", [1, 7, 100, 5000][seed])
    spaces = [character for character in map(chr, range(0x3001)) if character.isspace()]
    pieces = [*"abcé語😀\u200b" * 6, *spaces, *["\n", "\r\n", " <unk> ", " <eos> "] * 3]
    content = "".join(pieces[at] for at in rng.integers(len(pieces), size=1500))
    sentences = [line.split() for line in io.StringIO(content, None) if line.split()]
    counts = collections.Counter(word for sentence in sentences for word in sentence if word not in SPECIALS)
    vocabulary = [*SPECIALS, *sorted(counts, key=lambda word: -counts[word])[:30]]
    data = packed_text(tmp_path, content, vocab_size=30, workers=3, shard_size="70KB")
    assert data.metadata["vocabulary"] == vocabulary
    assert words_of(data) == [[word if word in vocabulary else "<unk>" for word in line] for line in sentences]
    assert np.diff(data.columns["run"]).tolist() == (np.diff(data.columns["length"]) != 0).tolist()


def test_processes_write_the_same_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "MANY_SAMPLES", 0)
    for workers in (1, 2):
        packed_text(tmp_path, SENTENCES * 100, f"by{workers}", workers=workers, shard_size="100KB")
    assert shard_bytes(tmp_path / "by1-packed") == shard_bytes(tmp_path / "by2-packed")


def test_memory_does_not_grow_with_the_corpus(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "_BLOCK", 1 << 16)
    packed_text(tmp_path, name="warm")
    (tmp_path / "large").write_text(("a-rather-long-word " * 1000 + "\n") * 2000)
    tracemalloc.start()
    try:
        assert sl.pack_text(tmp_path / "large", tmp_path / "out", workers=1, shard_size="500KB").samples == 2000
        assert tracemalloc.get_traced_memory()[1] < (tmp_path / "large").stat().st_size / 5
    finally:
        tracemalloc.stop()


def test_a_vocabulary_file(tmp_path):
    (tmp_path / "vocab").write_text("".join(f"{word}\t0\r\n" for word in [*SPECIALS, "good", "bad"]))
    assert words_of(packed_text(tmp_path, "bad food\n", vocab=tmp_path / "vocab")) == [["bad", "<unk>"]]
    for lines, message in [(["good"], "line 1: .* <pad>"), ([*SPECIALS, "a", "<unk>\t9"], "line 7: .* line 4 too")]:
        (tmp_path / "vocab").write_text("\n".join(lines))
        with pytest.raises(sl.SourceError, match=message):
            packed_text(tmp_path, name="other", vocab=tmp_path / "vocab")


@pytest.mark.parametrize("keep_mark", [False, True])
def test_a_class_at_the_end_of_each_line_leaves_every_word(tmp_path, keep_mark):
    data = packed_text(tmp_path, "very good 1\n\n bad  .\t0 \n10 of 10 3\n! 0", annotated=True, keep_mark=keep_mark)
    assert words_of(data) == [["very", "good"], ["bad", *"." * keep_mark], ["10", "of", "10"], ["!"]]
    assert (data.columns["cls"].tolist(), data.metadata["classes"]) == ([1, 0, 3, 0], ["0", "1", "2", "3"])
    test = packed_text(tmp_path, "good 1", "test", annotated=True, vocab=tmp_path / "text.txt-packed")
    assert test.metadata == data.metadata


def test_the_command_takes_classes_from_the_names_of_files(tmp_path):
    for name, content in {"s.0": "bad .\nrude 1\n", "s.1": "good\n"}.items():
        (tmp_path / name).write_text(content)
    done = command("pack", "text", tmp_path / "s.0", tmp_path / "s.1", tmp_path / "out", "--annotated")
    data = sl.open(tmp_path / "out")
    assert "3 samples" in done.stdout and data.columns["cls"].tolist() == [0, 0, 1]
    assert words_of(data) == [["bad", "."], ["rude", "1"], ["good"]]


def test_a_class_in_both_the_name_and_the_lines_must_be_chosen(tmp_path):
    with pytest.raises(sl.UsageError, match="--class-from name, or --class-from line"):
        packed_text(tmp_path, "bad 0\ngood 1\n", "fold.2", annotated=True)
    data = packed_text(tmp_path, "bad 0\ngood 1\n", "fold.2", annotated=True, class_from="name")
    assert (words_of(data), data.columns["cls"].tolist()) == ([["bad", "0"], ["good", "1"]], [2, 2])
    command("pack", "text", tmp_path / "fold.2", tmp_path / "out", "--annotated", "--class-from", "line")
    data = sl.open(tmp_path / "out")
    assert (words_of(data), data.columns["cls"].tolist()) == ([["bad"], ["good"]], [0, 1])


def test_unknown_tokens_are_reported_and_a_vocabulary_may_lie_at_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "vocab").write_text("\n".join([*SPECIALS, "good"]))
    (tmp_path / "text").write_text("GOOD good\nbad food\n")
    assert sl.pack_text("~/text", "~/a", vocab="~/vocab").notes == ["3 of 4 tokens (75.0%) are stored as <unk>."]
    assert sl.pack_text("~/text", "~/b").notes == []


def test_ordinary_tokens_that_look_like_markers_are_not_taken_for_them(tmp_path):
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    settings = {
        "version": "1.0",
        "added_tokens": [{"id": 3, "content": "<|endoftext|>", "special": True, **flags}],
        "model": {"type": "BPE", "vocab": {"a": 0, "<s>": 1, "</s>": 2, "<|endoftext|>": 3}, "merges": []},
    }
    (tmp_path / "tokenizer.json").write_text(json.dumps(settings))
    markers = packed_text(tmp_path, "a\n", tokenizer=tmp_path).metadata["markers"]
    assert markers == {"pad": 4, "go": 5, "eos": 3, "unk": None}


def test_a_json_class_may_be_written_as_text_or_with_a_point(tmp_path):
    data = packed_text(tmp_path, '{"t": "a", "label": "1"}\n{"t": "b", "label": 2.0}', field="t", annotated=True)
    assert data.columns["cls"].tolist() == [1, 2]


def test_json_lines(tmp_path):
    records = [{"body": " good\nfood ", "stars": 4, "more": [{}]}, {"body": " ", "stars": 1}, {"body": "é", "stars": 0}]
    content = "\n\n".join(map(json.dumps, records))
    data = packed_text(tmp_path, content, "a.jsonl", field="body", annotated=True, class_field="stars")
    assert (words_of(data), data.columns["cls"].tolist()) == ([["good", "food"], ["é"]], [4, 0])


def test_a_tokenizer_neither_cuts_nor_pads_and_gives_its_own_markers(tmp_path):
    vocabulary = ["[UNK]", "[CLS]", "[SEP]", "good", "##ness", "food", "!"]
    model = {"type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##"}
    model |= {"max_input_chars_per_word": 100, "vocab": {token: id for id, token in enumerate(vocabulary)}}
    settings = {
        "version": "1.0",
        "truncation": {"direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0},
        "padding": {"strategy": {"Fixed": 9}, "direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": "!"},
        "added_tokens": [],
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "sep": ["[SEP]", 2], "cls": ["[CLS]", 1]},
        "model": model,
    }
    (tmp_path / "tokenizer.json").write_text(json.dumps(settings))
    data = packed_text(tmp_path, "goodness, food!\n\ngood\n", tokenizer=tmp_path)
    [batch] = batches_of(data.batch(2), Sentences())
    assert batch["go_x"].T.tolist() == [[1, 3, 4, 0, 5, 6], [1, 3, 7, 7, 7, 7]]
    assert Sentences().words(batch["x_eos"], data.metadata) == [["good", "##ness", "[UNK]", "food", "!"], ["good"]]
    with pytest.raises(sl.UsageError, match="the same --tokenizer"):
        packed_text(tmp_path, name="test", vocab=tmp_path / "text.txt-packed")


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (b"fine\n" * 30 + b"caf\xe9\n", {}, "text.txt, line 31: this is not UTF-8"),
        ("fine\n".encode("utf-16"), {}, "line 1: this is not UTF-8"),
        ("fine\n".encode("utf-16-le"), {}, "line 1: this is not UTF-8"),
        ("a\n\n" + "long" * 100, {}, "line 3: the line has over 200 characters"),
        ("a 1\n\n" * 20 + "b pos\n", {"annotated": True}, "line 41: the line ends in 'pos'"),
        ("a -1\n", {"annotated": True}, "line 1: the line ends in '-1'"),
        ("a 1\n1\n", {"annotated": True}, "line 2: the line ends in '1'"),
        ("a 123456\n", {"annotated": True}, "line 1: the line ends in '123456'"),
        ('{"t": "a"}\n\n{"u": "b"}\n', {"field": "t"}, "line 3: .*missing required field `t`"),
        ('{"t": "a"}\n{"t": \n', {"field": "t"}, "line 2: "),
        ('{"t": "a", "label": -1}\n', {"field": "t", "annotated": True}, "line 1: the class is -1"),
        ('{"t": "a", "label": 0.5}\n', {"field": "t", "annotated": True}, "line 1: Expected `int`"),
        ("{}", {"name": "a.jsonl"}, "--field"),
        ("{}", {"name": "review.JSON.gz"}, "--field"),
        ("a 1", {"annotated": True, "class_from": "name"}, "does not end in a class"),
        ("a 1", {"class_from": "line"}, "Add --annotated"),
        ("{}", {"field": "label", "annotated": True}, "both the text and the class"),
        ("a", {"tokenizer": "absent.json"}, "'absent.json' cannot be loaded"),
        ("a", {"vocab": "absent"}, "'absent' is neither a file nor a dataset"),
        ("a", {"vocab": "absent", "vocab_size": 5}, "only one"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_is_named_and_leaves_nothing(tmp_path, monkeypatch, no_threads_left, content, options, message):
    monkeypatch.setattr(text, "_BLOCK", 16)
    monkeypatch.setattr(text, "LONGEST_LINE", 200)
    with pytest.raises(sl.ShardlineError, match=message):
        packed_text(tmp_path, content, **options)
    assert not list(tmp_path.glob("*-packed"))


def test_deep_json_is_refused(tmp_path):
    with pytest.raises(sl.SourceError, match="line 1"):
        packed_text(tmp_path, '{"t": "a", "u": ' + "[" * 1_000_000, field="t")


def test_real_yelp(tmp_path):
    paths = [shared("text", "yelp", f"sentiment.dev.{label}") for label in (0, 1)]
    sl.pack_text(paths, tmp_path / "dev", annotated=True)
    data = sl.open(tmp_path / "dev")
    vocabulary, counts, columns = data.metadata["vocabulary"], data.metadata["word_counts"], data.columns
    assert (len(vocabulary), vocabulary[-2:], counts[3]) == (8273, ["sandwhiches", "orderly"], 0)
    assert (vocabulary[5:10], counts[5:10]) == ([".", "the", "and", "i", "!"], [49455, 23566, 18459, 13512, 13216])
    assert np.bincount(columns["cls"]).tolist() == [25278, 38205]
    assert np.bincount(columns["cls"], columns["length"]).tolist() == [244605, 323001]
    [first] = batches_of(data.take(1).batch(1), Sentences())
    assert first["go_x"][:, 0].tolist() == [1, 309, 109, 126, 53, 14, 16, 20, 100, 5]
    batches = batches_of(data.bucket("length", size=256, exact=True), Sentences())
    assert (len(batches), batches[0]["go_x"].shape, batches[-1]["go_x"].shape) == (255, (3, 256), (16, 8))
    assert batches[0]["__index__"][:3].tolist() == [77, 104, 106]
    for limit, last, unknown in [(5000, ["thrifty", "vca"], 6319), (1000, ["near", "apartment"], 57463)]:
        metadata = sl.pack_text(paths, tmp_path / "cut", vocab_size=limit, overwrite=True).metadata
        assert (metadata["vocabulary"][limit + 3 :], metadata["word_counts"][3]) == (last, unknown)


def test_real_penn_treebank(tmp_path):
    sl.pack_text(shared("text", "ptb", "ptb.train.txt.gz"), tmp_path / "train")
    train = sl.open(tmp_path / "train")
    vocabulary, counts, lengths = train.metadata["vocabulary"], train.metadata["word_counts"], train.columns["length"]
    assert (len(vocabulary), vocabulary[5:10], vocabulary[-1]) == (10003, ["the", "N", "of", "to", "a"], "isi")
    assert counts[5:10] == [50770, 32481, 24400, 23638, 21196]
    assert (len(train), lengths.sum(), lengths.min(), lengths.max()) == (42068, 887521, 1, 82)
    path = shared("text", "ptb", "ptb.valid.txt")
    sl.pack_text(path, tmp_path / "valid", vocab=tmp_path / "train")
    valid = sl.open(tmp_path / "valid")
    batches = batches_of(valid.bucket("length", size=256, exact=True), Sentences())
    assert len(batches) == 63 and sum((batch["go_x"] == 3).sum() for batch in batches) == 3485
    emitted = [words for batch in batches for words in Sentences().words(batch["go_x"], valid.metadata)]
    order = np.concatenate([batch["__index__"] for batch in batches])
    assert [emitted[at] for at in np.argsort(order)] == [line.split() for line in path.read_text().splitlines()]


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("yelp/sentiment.train.0", (1000, 9616, 1578, 15)),
        ("yelp/sentiment.train.1", (1000, 8416, 1292, 15)),
        ("yelp/sentiment.test.0", (50278, 484057, 7522, 15)),
        ("yelp/sentiment.test.1", (76392, 644951, 7904, 15)),
        ("ptb/ptb.test.txt", (3761, 78669, 6047, 77)),
    ],
)
def test_real_lines_tokens_words_and_longest(tmp_path, name, counts):
    words = len(sl.pack_text(shared("text", name), tmp_path).metadata["vocabulary"]) - len(SPECIALS)
    lengths = sl.open(tmp_path).columns["length"]
    assert (len(lengths), lengths.sum(), words, lengths.max()) == counts
