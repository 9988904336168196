"""Pack sentences: python scripts/write_sentences.py OUT [--text FILE ...]

With no --text, it makes up some short reviews.
"""

import argparse
import random
import tempfile
from pathlib import Path

import shardline as sl

SLOTS = [
    ["the", "our", "honestly the"],
    ["food", "staff", "pizza", "service", "coffee", "room"],
    ["was", "is", "was really", "is not"],
    ["good", "bad", "cold", "great", "slow", "fine"],
    [".", "!"],
]


def make_up(path: Path, count: int = 2000) -> Path:
    rng = random.Random(0)
    path.write_text("".join(" ".join(map(rng.choice, SLOTS)) + "\n" for _ in range(count)))
    return path


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", help="the folder for the shards")
    parser.add_argument("--text", nargs="+", help="files with a sentence on each line")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        packed = sl.pack_text(given.text or make_up(Path(scratch, "reviews.txt")), given.out)
    print(f"Packed {packed.samples:,} sentences with a vocabulary of {len(packed.metadata['vocabulary']):,}.")
