"""OFF meshes, and the voxels that their surfaces touch."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from shardline.errors import SourceError
from shardline.shards.native import Array, Ints, kernel
from shardline.storage import files, text

# Touching counts, and a face on the border of two voxels must not depend on rounding.
_SLACK = 1e-9
_REMEDY = "Mend the file, or export the mesh again as text OFF."


def read_off(path: str) -> tuple[Array, Ints]:
    """Return a mesh's vertices (n, 3) and triangles (m, 3). Larger faces are split into fans."""
    # Only comments may be other than ASCII, so their encoding does not matter.
    content = re.sub("#[^\r\n]*", "", files.read(path).decode("utf-8-sig", "replace")).splitlines()
    numbers = np.flatnonzero(np.fromiter(map(len, map(str.strip, content)), np.int64, len(content)))
    lines = np.array(content, object)[numbers]

    def refuse(at: int, cause: str) -> SourceError:
        return text.bad_line(path, numbers[at] + 1 if at < len(numbers) else len(content) + 1, cause, _REMEDY)

    def table(rows: Ints, columns: Sequence[int], dtype: Any, what: str) -> Array:
        try:
            return np.loadtxt(lines[rows].tolist(), dtype, comments=None, usecols=columns, ndmin=2)
        except ValueError:
            if len(rows) == 1:
                raise refuse(rows[0], f"{lines[rows[0]][:60]!r} is not {what}") from None
        # Halving finds the line.
        return np.concatenate([table(half, columns, dtype, what) for half in np.array_split(rows, 2)])

    # ModelNet has files whose counts are glued to the keyword.
    keyword = re.match(r"\s*(?:ST)?C?N?OFF", lines[0], re.IGNORECASE) if len(lines) else None
    if not keyword:
        raise refuse(0, "the file does not begin with OFF")
    lines[0] = lines[0][keyword.end() :]
    at = 0 if lines[0].strip() else 1
    counts = (
        table(np.array([at]), (0, 1), np.int64, "the counts of vertices and faces") if at < len(lines) else [[0, 0]]
    )
    points, faces = map(int, counts[0])
    if min(points, faces) < 1:
        raise refuse(at, "the mesh has no vertices or no faces")
    if (found := len(lines) - at - 1) != points + faces:
        raise refuse(at, f"{points:,} vertices and {faces:,} faces are announced, but {found:,} lines follow")
    vertices = table(np.arange(points) + at + 1, (0, 1, 2), np.float64, "a vertex `x y z`")
    if not (sound := (np.abs(vertices) < 1e38).all(1)).all():
        raise refuse(at + 1 + int(sound.argmin()), "the vertex is not at a finite place")

    rows = np.arange(faces) + at + 1 + points
    corners, triangles = table(rows, (0,), np.int64, "a face")[:, 0], []
    order = np.argsort(corners, kind="stable")
    for group in np.split(order, np.flatnonzero(np.diff(corners[order])) + 1):
        count, own = int(corners[group[0]]), rows[group]
        if not 3 <= count <= len(lines[own[0]]):
            raise refuse(own[0], f"the face announces {count} corners")
        polygons = table(own, range(1, count + 1), np.int64, f"a face of {count} corners")
        if not (sound := ((polygons >= 0) & (polygons < points)).all(1)).all():
            raise refuse(own[sound.argmin()], f"the face names a vertex outside 0 to {points - 1}")
        fans = np.broadcast_arrays(polygons[:, :1], polygons[:, 1:-1], polygons[:, 2:])
        triangles.append(np.stack(fans, axis=2).reshape(-1, 3))
    return vertices, np.concatenate(triangles)


def voxelise(vertices: Array, triangles: Ints, resolution: int, pad: int, degrees: float) -> Array:
    """Return a cube of uint8, indexed [z, y, x], with ones where the surface is.

    The mesh is turned about z, x towards y, and then centred with its longest side `pad` voxels from each end.
    """
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    x, y, z = vertices.T
    points = np.stack([z, sin * x + cos * y, cos * x - sin * y], axis=1)
    used = points[np.flatnonzero(np.bincount(triangles.ravel()))]
    low, high = used.min(0), used.max(0)
    if not (longest := (high - low).max()) > 1e-38:
        raise ValueError("all of its faces lie at one point")
    out = np.zeros((resolution,) * 3, np.uint8)
    _mark((points - (low + high) / 2) * ((resolution - 2 * pad) / longest) + resolution / 2, triangles, out)
    return out


@kernel
def _mark(points: Array, triangles: Ints, out: Array) -> None:
    """Halve the box around each triangle, leaving out the parts that an axis separates from it."""
    corners, axes, spans, boxes = (
        np.empty((3, 3)),
        np.empty((10, 3)),
        np.empty((10, 2)),
        np.empty((100, 2, 3), np.int64),
    )
    for triangle in range(len(triangles)):
        for axis in range(3):
            for corner in range(3):
                corners[corner, axis] = points[triangles[triangle, corner], axis]
            a, b, c = corners[0, axis], corners[1, axis], corners[2, axis]
            boxes[0, 0, axis] = min(max(math.ceil(min(a, b, c) - _SLACK) - 1, 0), len(out) - 1)
            boxes[0, 1, axis] = min(max(math.floor(max(a, b, c) + _SLACK), 0), len(out) - 1) + 1
        _project(corners, axes, spans)
        top = 0
        while top >= 0:
            longest, side = 0, 0
            for axis in range(3):
                if boxes[top, 1, axis] - boxes[top, 0, axis] > side:
                    longest, side = axis, boxes[top, 1, axis] - boxes[top, 0, axis]
            if _apart(boxes[top], axes, spans):
                top -= 1
            elif side == 1:
                out[boxes[top, 0, 0], boxes[top, 0, 1], boxes[top, 0, 2]] = 1
                top -= 1
            else:
                for axis in range(3):
                    boxes[top + 1, 0, axis], boxes[top + 1, 1, axis] = boxes[top, 0, axis], boxes[top, 1, axis]
                boxes[top, 1, longest] = boxes[top + 1, 0, longest] = boxes[top, 0, longest] + side // 2
                top += 1


@kernel
def _project(corners: Array, axes: Array, spans: Array) -> None:
    """Find the axes that may separate a triangle from a box (each edge across each side, and the normal), and the
    triangle's stretch on each."""
    for side in range(3):
        u, v = (side + 1) % 3, (side + 2) % 3
        for edge in range(3):
            at, end = 3 * edge + side, (edge + 1) % 3
            axes[at, side] = 0
            axes[at, u], axes[at, v] = corners[edge, v] - corners[end, v], corners[end, u] - corners[edge, u]
        axes[9, side] = axes[side, v] * -axes[3 + side, u] + axes[side, u] * axes[3 + side, v]
    for at in range(10):
        spans[at, 0], spans[at, 1] = np.inf, -np.inf
        for corner in range(3):
            place = (
                axes[at, 0] * corners[corner, 0] + axes[at, 1] * corners[corner, 1] + axes[at, 2] * corners[corner, 2]
            )
            spans[at, 0], spans[at, 1] = min(spans[at, 0], place), max(spans[at, 1], place)


@kernel
def _apart(box: Ints, axes: Array, spans: Array) -> bool:
    for at in range(9, -1, -1):
        centre = reach = 0.0
        for axis in range(3):
            centre += axes[at, axis] * (box[0, axis] + box[1, axis]) / 2
            reach += abs(axes[at, axis]) * ((box[1, axis] - box[0, axis]) / 2 + _SLACK)
        if spans[at, 0] > centre + reach or spans[at, 1] < centre - reach:
            return True
    return False
