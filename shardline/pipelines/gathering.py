"""The fields that go from the shards into their batches with no Python for each sample.

Several batches can be gathered at once, as the calls cost more than the bytes of a small one. They share no memory,
or one that the caller keeps would hold on to the others.
"""

import functools
import itertools
from collections.abc import Mapping
from typing import Any

from shardline.codecs.image import Image
from shardline.collators import gathered
from shardline.collators.buffers import Allocate
from shardline.collators.layout import Column, Field
from shardline.collators.padding import Misfit, Pad
from shardline.errors import StageError
from shardline.pipelines.recipe import Recipe
from shardline.pipelines.tasks import Task
from shardline.shards.rows import Rows

_ZEROS = Pad()


class Gathering:
    """`batches` has the keys, positions and gathered fields of consecutive tasks of one block, and room for their
    images. The fields that are still to be decoded are `slow`."""

    def __init__(self, recipe: Recipe, tasks: list[Task], allocate: Allocate) -> None:
        self._recipe, self._allocate = recipe, allocate
        self._rows, part, self._cuts = Task.joined(tasks)
        self._parts = list(itertools.starmap(slice, itertools.pairwise(self._cuts)))
        keys, positions = self._rows.keys(), tasks[0].block.spans.positions[part]
        self.batches: list[dict[str, Any]] = [
            {"__key__": keys[at], "__index__": positions[at].copy()} for at in self._parts
        ]
        self.slow = {
            name: field
            for name, field in _fields(recipe, self._rows).items()
            if recipe.by_sample or isinstance(field, Column) or not self._gather(name, field)
        }

    @property
    def complete(self) -> bool:
        """Whether the batches have all their fields."""
        return not self.slow and all(name in self.batches[0] for name in self._recipe.padded or ())

    def _gather(self, name: str, field: Field) -> bool:
        rows, decoder, pad = self._rows, field.decoder, pad_of(self._recipe, name)
        if is_sized_image(field) and not pad:
            for batch in self.batches:
                batch[name] = self._allocate((len(batch["__key__"]), *decoder.shape()), decoder.levels.dtype)
        if decoder is not None and decoder is not int:
            return False
        member = rows.sheet.member(field.member or name)
        if not (pad and self._recipe.padded) and (integers := gathered.integers(rows, member)) is not None:
            self._share(name, integers)
            return True
        try:
            found = None if decoder else gathered.batches(rows, self._cuts, member, pad, self._allocate)
        except Misfit as misfit:
            raise StageError(misfit.cause, misfit.remedy, *rows.origin(misfit.position, name)) from None
        if found:
            for batch, values in zip(self.batches, found[0], strict=True):
                batch[name] = values
            if pad:
                self._share(f"{name}_lengths", found[1])
        return found is not None

    def _share(self, name: str, values: Any) -> None:
        for batch, part in zip(self.batches, self._parts, strict=True):
            batch[name] = values[part].copy()


def _fields(recipe: Recipe, rows: Rows) -> Mapping[str, Field | Column]:
    if recipe.fields is not None:
        return recipe.fields
    members = map(rows.sheet.member, rows.sheet.members)
    present = (member.names for member in members if member.complete or member.present[rows.at].any())
    if recipe.handlers:
        return {name: Field(recipe.handlers, name) for name in present}
    return {name: _whole_member(name, recipe.decodes) for name in present}


@functools.lru_cache(maxsize=4096)
def _whole_member(name: str, decodes: bool) -> Field:
    return Field(None if decodes else bytes, name)


def pad_of(recipe: Recipe, name: str) -> Pad | None:
    if recipe.padded or not recipe.pads:
        return (recipe.padded or {}).get(name)
    return None if recipe.fields and is_sized_image(recipe.fields.get(name)) else _ZEROS


def is_sized_image(field: Field | Column | None) -> bool:
    return isinstance(field, Field) and isinstance(field.decoder, Image) and field.decoder.size is not None
