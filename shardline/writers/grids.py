"""Files of dense voxels: OctNet's `.cdhw`, and binvox. A fault is a ValueError."""

import math
import re

import numpy as np

from shardline.codecs.octrees import MOST_VALUES
from shardline.shards.native import Array

_CDHW = 61027
_LONGEST_HEADER = 1 << 16


def cdhw(data: bytes) -> Array:
    """Return float32 of the stored shape, which is (samples, channels, depth, height, width) as OctNet writes it."""
    words = np.frombuffer(data, "<i4", len(data) // 4)
    if len(words) < 7 or words[0] != _CDHW or not 3 <= words[1] <= 5:
        raise ValueError(f"it does not begin with the number {_CDHW} and a count of 3 to 5 axes")
    shape = words[2 : 2 + words[1]].tolist()
    if min(shape) < 1 or len(data) != 4 * (2 + len(shape) + math.prod(shape)):
        raise ValueError(f"its {len(data):,} bytes do not fit the shape {tuple(shape)} in its header")
    return words[2 + len(shape) :].view("<f4").reshape(shape)


def binvox(data: bytes) -> Array:
    """Return a cube of uint8 that is indexed [z, y, x], as meshes are."""
    end = re.search(rb"^[ \t]*data[ \t\r]*\n", data[:_LONGEST_HEADER], re.MULTILINE)
    sides = end and re.search(rb"^[ \t]*dim" + rb"[ \t]+(\d{1,9})\b" * 3, data[: end.start()], re.MULTILINE)
    if not end or not sides or b"#binvox" not in data[: end.start()]:
        raise ValueError("it has no header with the lines `#binvox`, `dim` and `data`")
    side, *others = map(int, sides.groups())
    if others != [side, side] or not 0 < side**3 <= MOST_VALUES:
        raise ValueError(f"its sides {side, *others} are not those of a cube of 1 to {MOST_VALUES:,} voxels")
    runs = np.frombuffer(data, np.uint8, offset=end.end())
    if len(runs) % 2 or (total := int(runs[1::2].sum())) != side**3:
        found = "end in half a pair" if len(runs) % 2 else f"hold {total:,} voxels"
        raise ValueError(f"its runs {found}, and its header calls for {side**3:,}")
    # In the file y changes fastest, then z, then x.
    return np.repeat(runs[::2], runs[1::2]).reshape(side, side, side).transpose(1, 2, 0)
