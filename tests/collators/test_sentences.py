import itertools
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch

import shardline as sl
from shardline.collators import tokens
from shardline.collators.sentences import AnnotatedSentences, Sentences
from tests.sequence_files import SENTENCES, batches_of, packed_text

LABELLED = "the food the food was good . 1\nbad staff . 0\n"


@pytest.fixture
def example(tmp_path):
    return packed_text(tmp_path, vocab_size=5)


@pytest.fixture
def labelled(tmp_path, example):
    return packed_text(tmp_path, LABELLED, "labelled", annotated=True, vocab=tmp_path / "text.txt-packed")


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    rng = np.random.default_rng(0)
    sentences = [[f"w{word}" for word in rng.integers(0, 50, rng.integers(1, 5) ** 2)] for _ in range(600)]
    folder = tmp_path_factory.mktemp("corpus")
    return packed_text(folder, "\n".join(map(" ".join, sentences)), shard_size="200KB"), sentences


def test_the_worked_example(example):
    batch = next(iter(example.batch(2).collate(sl.collators.Sentences()).prefetch()))
    assert batch["go_x"].tolist() == [[1, 1], [5, 9], [6, 6], [7, 0], [8, 0]]
    assert batch["x_eos"].tolist() == [[5, 9], [6, 6], [7, 2], [8, 0], [2, 0]]
    assert all(batch[name].dtype == torch.int64 and batch[name].is_contiguous() for name in ("go_x", "x_eos"))
    batches = batches_of(example.bucket("length", size=2, exact=True), Sentences())
    expected = [[[1], [8]], [[1], [9], [6]], [[1, 1], [5, 5], [6, 3], [7, 7], [8, 3]]]
    assert [batch["go_x"].tolist() for batch in batches] == expected
    assert [batch["__index__"].tolist() for batch in batches] == [[3], [1], [0, 2]]


def test_the_labelled_worked_example(labelled):
    [batch] = batches_of(labelled.batch(2), sl.collators.AnnotatedSentences(["food", "the", "was"]))
    assert batch["go_x"].tolist() == [[1, 1], [5, 9], [6, 3], [5, 0], [6, 0], [7, 0], [8, 0]]
    assert batch["targets"].tolist() == [[0, 1], [1, 0]]
    assert batch["cbow"].tolist() == [[1, 1, 0.5], [0, 0, 0]]
    assert batch["targets"].dtype == batch["cbow"].dtype == np.float32


def test_a_labelled_batch_of_one_with_no_word_list(labelled):
    batch = batches_of(labelled.batch(1), AnnotatedSentences(classes=3))[0]
    assert batch["targets"].tolist() == [[0, 1, 0]] and "cbow" not in batch


@pytest.mark.parametrize("kind", [set, np.array, iter])
def test_the_vocabulary_less_a_lexicon_counts_no_unknown_words(labelled, kind):
    layout = AnnotatedSentences(without=kind(["good", "bad", "awful"]))
    [batch], [again] = (batches_of(labelled.batch(2), layout) for _ in range(2))
    assert batch["cbow"].tolist() == again["cbow"].tolist()
    assert batch["cbow"].tolist() == [[0, 0, 0, 0, 0, 1, 1, 0.5], [0] * 8]


def cut(positions, size, by=lambda at: 0):
    groups = [list(group) for _, group in itertools.groupby(positions, by)]
    return [group[at : at + size] for group in groups for at in range(0, len(group), size)]


@pytest.mark.parametrize("size", [2, 64])
def test_every_batching_mode(corpus, size):
    data, sentences = corpus
    length, stored = (lambda at: len(sentences[at])), range(len(sentences))
    for batches, expected in [
        (data.bucket("length", size=size, exact=True), cut(sorted(stored, key=length), size, length)),
        (data.bucket("run", size=size, exact=True), cut(stored, size, length)),
        (data.bucket("length", size=size), cut(sorted(stored, key=length), size)),
        (data.batch(size), cut(stored, size)),
        (data.batch(size, drop_last=True), cut(stored, size)[: len(stored) // size]),
    ]:
        assert [batch["__index__"].tolist() for batch in batches_of(batches, Sentences())] == expected


@pytest.mark.parametrize(("held", "window"), [(tokens.MOST_HELD, None), (0, None), (tokens.MOST_HELD, 100)])
def test_every_epoch_gives_the_sentences_back(corpus, monkeypatch, held, window):
    monkeypatch.setattr(tokens, "MOST_HELD", held)
    (data, sentences), layout = corpus, Sentences()
    loader = data.shuffle(window=window).batch(32).collate(layout).prefetch(workers=2, rank=0, world_size=2)
    for batch in [*loader, *loader, *loader, *loader, *pickle.loads(pickle.dumps(loader))]:
        expected = [sentences[at] for at in batch["__index__"]]
        assert layout.words(batch["go_x"], data.metadata) == layout.words(batch["x_eos"], data.metadata) == expected
        assert (batch["x_eos"] == 2).int().argmax(0).tolist() == list(map(len, expected))
        assert (batch["go_x"][1:] == batch["x_eos"].where(batch["x_eos"] != 2, 0)[:-1]).all()


def test_a_shard_that_changes_between_epochs_is_noticed(tmp_path, example):
    loader = example.batch(4).collate(Sentences()).prefetch()
    assert len([*loader, *loader]) == 2
    [shard] = (tmp_path / "text.txt-packed").glob("*.tar")
    changed = shard.read_bytes().replace(np.int32([9, 6]).tobytes(), np.int32([8, 6]).tobytes())
    (tmp_path / "changed").write_bytes(changed)
    (tmp_path / "changed").replace(shard)
    with pytest.raises(sl.ShardError):
        list(loader)


def test_other_ids_and_markers_and_a_sentence_of_no_tokens(tmp_path):
    with sl.Writer(tmp_path) as out:
        for key, ids in {"a": np.uint16([]), "b": np.uint16([60000, 7]), "c": np.float32([1])}.items():
            out.write(key, {"npy": ids})
    layout = Sentences(pad=-100, go=8, eos=9)
    with pytest.raises(sl.DecodeError, match=r"key 'c', member 'npy'.* not a row of integers"):
        batches_of(sl.open(tmp_path).batch(3), layout)
    [batch] = batches_of(sl.open(tmp_path).batch(3), layout, on_error="skip")
    assert batch["go_x"].T.tolist() == [[8, -100, -100], [8, 60000, 7]]
    assert batch["x_eos"].T.tolist() == [[9, -100, -100], [60000, 7, 9]]
    assert batches_of(sl.open(tmp_path).take(1).batch(1), layout)[0]["x_eos"].tolist() == [[9]]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"cbow": ["staff"]}, "'staff', which is not in the vocabulary"),
        ({"cbow": ["food", "food"]}, "twice"),
        ({"cbow": "food"}, "not a list"),
        ({"without": Path("lexicon.txt")}, "not a list"),
        ({"cbow": [], "without": []}, "both"),
        ({"classes": 1}, "key '000000000', member 'cls': is 1, and there are 1 classes"),
    ],
)
def test_bad_settings_are_refused(labelled, settings, message):
    with pytest.raises(sl.ShardlineError, match=message):
        batches_of(labelled.batch(2), AnnotatedSentences(**settings))


@pytest.mark.parametrize("classes", [None, 2])
def test_text_with_no_classes_says_how_to_pack_it(example, classes):
    with pytest.raises(sl.ShardlineError, match="--annotated"):
        batches_of(example.batch(2), AnnotatedSentences(classes=classes))


def test_ids_of_another_vocabulary_are_refused(tmp_path):
    with pytest.raises(sl.UsageError, match="no id 12"):
        Sentences().words([[5], [12]], packed_text(tmp_path, SENTENCES).metadata)


def test_an_empty_corpus_gives_no_batches(tmp_path):
    data = packed_text(tmp_path, "\n")
    for batches in (data.bucket("length", size=2, exact=True), data.shuffle().batch(2)):
        loader = batches.collate(Sentences()).prefetch()
        loader.load_state_dict(loader.state_dict())
        assert (len(loader), list(loader), list(loader)) == (0, [], [])
    with pytest.raises(sl.UsageError, match="no samples"):
        data.repeat().batch(2).prefetch()
