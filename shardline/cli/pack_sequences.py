"""`shardline pack segmentation` and `text`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from shardline.cli.packing import Out, kind

if TYPE_CHECKING:
    from shardline.writers.packing import Packed


@kind("shardline pack segmentation gtea data/gtea")
def segmentation(
    root: Annotated[str, typer.Argument(help="The folder with features/, groundTruth/ and mapping.txt.")],
    out: Out,
    split: Annotated[str | None, typer.Option(help="Pack only the videos of this bundle.", show_default="all")] = None,
    **options: Any,
) -> "Packed":
    """Pack frame features and labels for action segmentation."""
    from shardline.writers.segmentation import pack_segmentation

    return pack_segmentation(root, out, split=split, **options)


@kind("shardline pack text yelp/sentiment.dev.0 yelp/sentiment.dev.1 data/dev --annotated --vocab data/train")
def text(
    file: Annotated[list[str], typer.Argument(help="UTF-8 files with a sentence on each line, compressed or not.")],
    out: Out,
    vocab: Annotated[str | None, typer.Option(help="Take the vocabulary of this dataset or file.")] = None,
    vocab_size: Annotated[int | None, typer.Option(min=1, help="How many words to keep.", show_default="10000")] = None,
    tokenizer: Annotated[str | None, typer.Option(help="A tokenizer.json, or a model on the Hugging Face Hub.")] = None,
    annotated: Annotated[
        bool, typer.Option("--annotated", help="Read a class from the end of each file's name, or of each line.")
    ] = False,
    class_from: Annotated[str | None, typer.Option(help="`name` or `line`, where both end in a number.")] = None,
    keep_mark: Annotated[bool, typer.Option("--keep-mark", help="Keep a punctuation mark before the class.")] = False,
    field: Annotated[str | None, typer.Option(help="Read JSON lines, with the text in this field.")] = None,
    class_field: Annotated[str, typer.Option(help="The field of a JSON line that holds its class.")] = "label",
    **options: Any,
) -> "Packed":
    """Pack sentences as token ids, in the order of the files."""
    from shardline.writers.text import pack_text

    ids: dict[str, Any] = {"vocab": vocab, "vocab_size": vocab_size, "tokenizer": tokenizer}
    classes: dict[str, Any] = {"class_from": class_from, "class_field": class_field, "keep_mark": keep_mark}
    return pack_text(file, out, annotated=annotated, field=field, **ids, **classes, **options)
