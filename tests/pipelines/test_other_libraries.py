"""Other libraries' transforms, tokenizers and collators plug in as they are, and their readers take our files."""

import functools

import albumentations as A
import duckdb
import numpy as np
import PIL.Image
import pytest
import tokenizers
import torch
import transformers

import shardline as sl
from tests.support import python

WORDS = ["[PAD]", "[UNK]", "[MASK]", "a", "red", "cat"]
PIXELS = np.random.default_rng(0).integers(0, 256, (24, 40, 3), np.uint8)
CAPTIONS = [" ".join(WORDS[3 + at % 3] for at in range(1 + n % 9)) for n in range(48)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Every sample has the same picture, so any difference between two comes from a transform."""
    with sl.Writer(folder := tmp_path_factory.mktemp("pictures"), "100KB") as out:
        for n, caption in enumerate(CAPTIONS):
            out.write(f"{n:02d}", {"png": PIXELS, "txt": caption, "cls": n % 3}, even=n % 2 == 0)
    return folder


@pytest.fixture
def batches(folder):
    return sl.open(folder).batch(8)


@pytest.fixture
def tokenizer():
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: n for n, word in enumerate(WORDS)}, "[UNK]"))
    core.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, pad_token="[PAD]", mask_token="[MASK]")


@pytest.fixture(params=["transforms", "transforms.v2"])
def T(request):
    return pytest.importorskip(f"torchvision.{request.param}")


def first(batches):
    with batches.prefetch() as loader:
        return next(iter(loader))


def reproducible(batches, field):
    """Return an epoch of the field, having checked that workers do not change it and that the next epoch differs."""
    with batches.prefetch(workers=0) as alone, batches.prefetch(workers=2) as shared:
        runs = [torch.cat([batch[field].flatten(1) for batch in loader]) for loader in (alone, shared, shared)]
    assert torch.equal(runs[0], runs[1]) and not torch.equal(runs[1], runs[2])
    return runs[0]


def test_a_dict_of_functions_changes_only_its_fields(batches):
    steps = batches.decode().map({"txt": str.upper, "cls": lambda label, rng: label + rng.random()})
    batch = first(steps.map_batch({"cls": np.floor}))
    assert batch["txt"][1] == "A RED" and batch["cls"].tolist()[:3] == [0, 1, 2] and batch["png"].shape[0] == 8
    with pytest.raises(sl.StageError, match=r"key '00'.*no field 'jpg' among"):
        first(batches.map({"jpg": len}))


def test_a_field_function_that_draws_from_a_global_generator_is_reproducible(batches):
    assert len(reproducible(batches.decode().map({"cls": lambda _: torch.rand(2)}), "cls").unique(dim=0)) == 48


@pytest.mark.parametrize("decoder", [None, "pil", sl.Image()], ids=["array", "pillow", "channels first"])
def test_a_torchvision_transform_takes_any_decoded_image(batches, T, decoder):
    crop = T.CenterCrop(16)
    images = first(batches.decode({"png": decoder}).map({"png": crop}).map({"png": np.asarray}))["png"]
    expected = np.asarray(crop(PIL.Image.fromarray(PIXELS)))
    assert np.array_equal(images[0].permute(1, 2, 0) if isinstance(decoder, sl.Image) else images[0], expected)


@pytest.mark.filterwarnings("ignore:The transform `ToTensor")
def test_random_torchvision_transforms_are_reproducible(batches, T):
    transform = T.Compose([T.ToPILImage(), T.RandomResizedCrop(8), T.ColorJitter(0.4), T.ToTensor()])
    assert len(reproducible(batches.decode().map({"png": transform}), "png").unique(dim=0)) > 40


def test_torchvision_v2_takes_whole_samples_and_batches(batches):
    v2 = pytest.importorskip("torchvision.transforms.v2")
    batch = first(batches.decode().map(v2.Compose([v2.ToImage(), v2.CenterCrop(4)])))
    assert batch["png"].shape == (8, 3, 4, 4) and batch["txt"] == CAPTIONS[:8]
    decoded = batches.decode({"cls": int, "png": sl.Image(8, dtype="float32")})
    assert first(decoded.map_batch(v2.CenterCrop(4)))["png"].shape == (8, 3, 4, 4)
    images, labels = first(decoded.to_tuple("png", "cls").map_batch(v2.MixUp(num_classes=3)))
    assert images.shape == (8, 3, 8, 8) and labels.shape == (8, 3)


@pytest.mark.parametrize("processes", [None, True])
def test_albumentations_is_reproducible_and_its_steps_draw_apart(batches, processes):
    flips = A.Compose([A.HorizontalFlip(), A.VerticalFlip()])
    assert len(reproducible(batches.decode().map({"png": flips}, processes=processes), "png").unique(dim=0)) == 4


def test_albumentations_moves_image_and_mask_together(batches):
    fields = {"image": sl.Field(member="png"), "mask": sl.Field(member="png"), "txt": str}
    batch = first(batches.decode(fields).map(A.Compose([A.RandomCrop(8, 8)])))
    assert batch["image"].shape == (8, 8, 8, 3) and torch.equal(batch["image"], batch["mask"])
    assert batch["txt"] == CAPTIONS[:8] and len(batch["image"].unique(dim=0)) > 1


def test_a_tokenizer_works_on_samples_on_batches_and_with_a_collator(batches, tokenizer):
    text, expected = batches.decode(["txt", "cls"]), tokenizer(CAPTIONS[:8], padding=True, return_tensors="pt")
    for way in (
        text.map({"txt": tokenizer}).pad(),
        text.map({"txt": tokenizer}).collate(transformers.DataCollatorWithPadding(tokenizer)),
        text.map_batch({"txt": functools.partial(tokenizer, padding=True, return_tensors="np")}),
    ):
        batch = first(way)
        assert all(torch.equal(batch[name], expected[name]) for name in expected)
        assert batch["cls"].tolist() == [n % 3 for n in range(8)] and batch["__key__"][7] == "07"


def test_two_tokenized_fields_do_not_overwrite_each_other(batches, tokenizer):
    pair = batches.decode({"a": sl.Field(member="txt"), "b": sl.Field(member="txt")})
    with pytest.raises(sl.StageError, match="would replace 'attention_mask'"):
        first(pair.map({"a": tokenizer, "b": tokenizer}))


def test_a_masking_collator_is_reproducible(batches, tokenizer):
    collator = transformers.DataCollatorForLanguageModeling(tokenizer, mlm_probability=0.5, pad_to_multiple_of=16)
    labels = reproducible(batches.decode(["txt"]).map({"txt": tokenizer}).collate(collator), "labels")
    assert 0.3 < (labels != -100).sum() / sum(len(caption.split()) for caption in CAPTIONS) < 0.7


def test_hugging_face_datasets_loads_our_shards(folder, tmp_path):
    script = f"""
import datasets, numpy
for streaming in (False, True):
    rows = list(datasets.load_dataset("webdataset", data_files="{folder}/*.tar", split="train", streaming=streaming))
    assert [(row["txt"], row["cls"]) for row in rows] == [(text, n % 3) for n, text in enumerate({CAPTIONS})]
    assert numpy.array(rows[-1]["png"]).tolist() == {PIXELS.tolist()}
"""
    python("-c", script, env={"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "HF_HOME": str(tmp_path)})


def test_duckdb_queries_our_index(folder):
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    query = """SELECT __key__, "png.width", "txt.bytes" FROM read_parquet(?) WHERE cls = 1 AND even ORDER BY 1"""
    found = database.execute(query, [f"{folder}/.shardline/*.parquet"]).fetchall()
    assert found == [(f"{n:02d}", 40, len(CAPTIONS[n])) for n in range(4, 48, 6)]
