"""A small dataset of each kind that the commands tell apart."""

import io

import numpy as np
import soundfile

import shardline as sl
from tests import sequence_files, vision_support
from tests.support import tokens_of
from tests.vision_support import picture


def sound(frames, rate=8000, channels=1):
    wave = np.sin(np.arange(frames) / 5)[:, None].repeat(channels, 1)
    soundfile.write(file := io.BytesIO(), wave, rate, format="FLAC")
    return file.getvalue()


def boxed(n):
    return {"boxes.npy": np.float32([[20, 10, 60, 40]] * n).reshape(n, 4), "labels.npy": np.ones(n, np.int64)}


MEMBERS = {
    "photos": lambda n: {"jpg": picture(n, (300, 40 + n)), "cls": n % 2},
    "formats": lambda n: {"jpg" if n % 2 else "png": picture(n, kind="JPEG" if n % 2 else "PNG"), "txt": "a caption"},
    "tokens": lambda n: {"npy": tokens_of(n)},
    "features": lambda n: {"npy": np.ones((4, 9 + n), np.float32), "ragged.npy": np.ones((n + 1, n + 1))},
    "audio": lambda n: {"flac": sound(4000 + n, 8000 if n else 16000, 1 + (n == 1)), "txt": "la"},
    "detection": lambda n: {"jpg": picture(n, (200, 100)), **boxed(n % 3)},
    "voxels": lambda n: {"oc" if n % 2 else "npy": vision_support.blobs(n), "cls": n % 2},
    "sizes": lambda n: {"oc": np.ones((8, 8, 8 + 8 * (n % 2)))},
    "patchy": lambda n: {"txt": "a"} if n % 3 else {"json": [n]},
    "odd": lambda n: {"cls": "seven" if n else 7, 'a"\\\n\x1b.txt': "b", "npy": np.array(["x"] * n, "U1")},
}
KINDS = [*MEMBERS, "segmentation", "sentences", "reid"]


def make(kind, folder):
    out = folder / kind
    if kind == "segmentation":
        sl.pack_segmentation(sequence_files.write_videos(folder / "videos"), out)
    elif kind == "sentences":
        (folder / "text").write_text(sequence_files.SENTENCES)
        sl.pack_text(folder / "text", out)
    elif kind == "reid":
        sl.pack_reid(vision_support.market(folder / "market"), out)
    else:
        with sl.Writer(out, metadata={"classes": ["cat", "dog"]}) as writer:
            for number in range(6):
                writer.write(f"{number}", MEMBERS[kind](number))
    return out
