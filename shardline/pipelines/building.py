"""Build one batch of whole samples, as the recipe says."""

import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardline.codecs import extensions, pictures
from shardline.codecs.image import Image
from shardline.collators import gathered
from shardline.collators.buffers import Allocate
from shardline.collators.padding import Misfit, Pad, is_sequence, stack
from shardline.errors import DecodeError, StageError
from shardline.pipelines import decoding
from shardline.pipelines.decoding import MISSING
from shardline.pipelines.functions import Functions
from shardline.pipelines.recipe import Column, Field, Recipe
from shardline.pipelines.stats import LOAD, PROCESS, Clock
from shardline.pipelines.tasks import Task

Spread = Callable[[Callable[[range], Any], list[range]], Iterable[Any]]

_CHUNK_BYTES = 512 * 1024
_ZEROS = Pad()


@dataclass(frozen=True, slots=True)
class Workshop:
    """What building needs besides the task. `spread` maps over `workers` threads, and is None in the caller's own."""

    recipe: Recipe
    functions: Functions
    allocate: Allocate
    skip: bool
    workers: int
    spread: Spread | None


class Building:
    """One batch on its way. Once `run` is done, `kept` lists its rows that are not among the `failures`."""

    def __init__(self, shop: Workshop, task: Task, clock: Clock) -> None:
        self.shop, self.task, self.clock = shop, task, clock
        self.failures: dict[int, DecodeError] = {}
        self.kept: list[int] | range = range(task.start, task.stop)
        self._stacked: dict[str, Any] = {}
        self._slow: dict[str, Field | Column] = {}

    def run(self) -> Any:
        """Return the batch, which means nothing if no row was kept."""
        recipe, (rows, block, _, start, stop, _) = self.shop.recipe, self.task
        batch = {"__key__": rows.keys(start, stop), "__index__": block.spans.positions[start:stop].copy()}
        for name, field in self._fields().items():
            if recipe.by_sample or isinstance(field, Column) or not self._gather(name, field):
                self._slow[name] = field
        self.clock.lap(LOAD)
        samples = self._decode(batch) if self._slow or recipe.by_sample else []
        batch.update(self._stacked)
        if self.failures:
            self.kept = [row for row in self.kept if row not in self.failures]
            at = np.array(self.kept, np.int64) - start
            batch = {name: [v[i] for i in at] if isinstance(v, list) else v[at] for name, v in batch.items()}
            if not self.kept:
                return None
        if recipe.collate:
            made = self.call(len(recipe.maps[:1]), samples)
            return {**batch, **made} if isinstance(made, Mapping) else made
        for name in dict.fromkeys(name for sample in samples for name in sample if name not in batch):
            self._assemble(batch, name, [sample.get(name, MISSING) for sample in samples])
        for name in recipe.padded or ():
            if f"{name}_lengths" not in batch:
                raise StageError(f"pad() names {name!r}, which the batch lacks", f"Choose from {', '.join(batch)}.")
        return batch

    def call(self, chain: int, value: Any) -> Any:
        """Apply one of the caller's functions to the whole batch."""
        seed = int(self.task.block.seeds[self.task.start])
        try:
            return self.shop.functions(chain, [value], [seed], self.shop.spread is None)[0]
        except Misfit as misfit:
            misfit.cause = f"in the batch that begins with this sample, {misfit.cause}"
            raise self._error(misfit, self.kept) from misfit.__cause__

    def _fields(self) -> Mapping[str, Field | Column]:
        recipe, (rows, _, _, start, stop, _) = self.shop.recipe, self.task
        if recipe.fields is not None:
            return recipe.fields
        present = (name for name in rows.members if (m := rows.member(name)).complete or m.present[start:stop].any())
        return {name: _whole_member(name, recipe.decodes) for name in present}

    def _gather(self, name: str, field: Field) -> bool:
        """Put the field straight into the batch if the kernel can, or make room for its images."""
        rows, _, _, start, stop, _ = self.task
        member, decoder, allocate = rows.member(field.member or ""), field.decoder, self.shop.allocate
        if isinstance(decoder, Image) and decoder.size is not None and name not in (self.shop.recipe.padded or ()):
            self._stacked[name] = allocate((stop - start, *decoder.shape()), decoder.levels.dtype)
        elif decoder in (None, int) and member.complete:
            pad = self._pad(name)
            integers = None if pad and self.shop.recipe.padded else gathered.integers(rows, member, start, stop)
            if integers is not None:
                self._stacked[name] = integers
                return True
            try:
                arrays = None if decoder else gathered.arrays(rows, member, start, stop, pad, allocate)
            except Misfit as misfit:
                raise self._error(misfit, self.kept, name) from None
            if arrays:
                self._stacked.update({name: arrays[0], f"{name}_lengths": arrays[1]} if pad else {name: arrays[0]})
                return True
        return False

    def _decode(self, batch: dict[str, Any]) -> list[dict[str, Any]]:
        """Decode the other fields and map the samples, sharing the work among threads where that pays."""
        shop, task = self.shop, self.task
        count = task.stop - task.start
        size = max(1, count * _CHUNK_BYTES // max(task.stored, 1))
        if shop.recipe.maps or any(map(_is_heavy, self._slow.values())):
            size = min(size, -(-count // shop.workers))
        chunks = [range(at, min(at + size, task.stop)) for at in range(task.start, task.stop, size)]
        # What the first batch shows of a function must come from all of its samples.
        chunks = [range(task.start, task.stop)] if shop.spread is None and shop.functions.undecided else chunks
        samples: list[dict[str, Any]] = []
        for found, clock in (shop.spread or map)(functools.partial(self._chunk, batch), chunks):
            samples += found
            self.clock.add(clock)
        self.clock.lap(None)
        return samples

    def _chunk(self, batch: dict[str, Any], chunk: range) -> tuple[list[dict[str, Any]], Clock]:
        clock, recipe, (rows, block, _, start, _, _) = Clock(), self.shop.recipe, self.task
        own = slice(chunk.start - start, chunk.stop - start)
        columns: dict[str, list[Any]] = {}
        if recipe.by_sample:
            columns = {"__key__": batch["__key__"][own], "__index__": batch["__index__"][own].tolist()}
        views: list[str | None] = []
        for name, field in self._slow.items():
            if isinstance(field, Column):
                columns[name] = self._column(field.name or name, chunk)
                continue
            columns[name] = decoding.decode(
                rows,
                field,
                chunk.start,
                chunk.stop,
                required=recipe.fields is not None or (recipe.decodes and not recipe.by_sample),
                seeds=block.seeds,
                view=views.count(field.member),
                out=self._stacked[name][own] if name in self._stacked else None,
                failures=self.failures if self.shop.skip else None,
                clock=clock,
            )
            views += [field.member] if isinstance(field.decoder, Image) else []
            if name in self._stacked:
                del columns[name]
        kept = [row for row in chunk if row not in self.failures] if columns else []
        samples = [
            {name: value for name, values in columns.items() if (value := values[row - chunk.start]) is not MISSING}
            for row in kept
        ]
        if recipe.maps:
            try:
                samples = self.shop.functions(0, samples, block.seeds[kept].tolist(), self.shop.spread is None)
            except Misfit as misfit:
                raise self._error(misfit, kept) from misfit.__cause__
        clock.lap(PROCESS)
        return samples, clock

    def _column(self, name: str, chunk: range) -> list[Any]:
        table = self.task.rows.table
        values = table[name][chunk.start : chunk.stop].to_pylist() if name in table.column_names else [None]
        if None in values:
            remedy = "Check the name against the dataset's `columns`, or leave such samples out with where()."
            origin = self.task.rows.origin(chunk[values.index(None)])
            raise StageError(f"the sample has no value in the column {name!r}", remedy, *origin)
        return values

    def _assemble(self, batch: dict[str, Any], name: str, values: list[Any]) -> None:
        recipe, pad = self.shop.recipe, self._pad(name)
        try:
            if lacking := [at for at, value in enumerate(values) if value is MISSING]:
                if recipe.decodes or recipe.maps:
                    raise Misfit(lacking[0], "others of its batch have this field", "Give all the same ones in map().")
                batch[name] = [None if value is MISSING else value for value in values]
            elif pad and (recipe.padded or all(map(is_sequence, values))):
                batch[name], batch[f"{name}_lengths"] = pad(values, self.shop.allocate)
            else:
                batch[name] = stack(values, self.shop.allocate)
        except Misfit as misfit:
            raise self._error(misfit, self.kept, name) from None
        except (TypeError, ValueError) as cause:
            misfit = Misfit(0, f"the batch's values do not form an array ({cause})", "Make them alike in map().")
            raise self._error(misfit, self.kept, name) from cause
        self.clock.lap(PROCESS)

    def _pad(self, name: str) -> Pad | None:
        recipe = self.shop.recipe
        if recipe.padded or not recipe.pads:
            return (recipe.padded or {}).get(name)
        decoder = getattr((recipe.fields or {}).get(name), "decoder", None)
        return None if isinstance(decoder, Image) and decoder.size is not None else _ZEROS

    def _error(self, misfit: Misfit, rows: list[int] | range, name: str | None = None) -> StageError:
        return StageError(misfit.cause, misfit.remedy, *self.task.rows.origin(rows[misfit.position], name))


@functools.lru_cache(maxsize=4096)
def _whole_member(name: str, decodes: bool) -> Field:
    return Field(None if decodes else bytes, name)


def _is_heavy(field: Field | Column) -> bool:
    """Tell whether decoding may well take long and release the GIL, however few the bytes."""
    if isinstance(field, Column) or field.decoder in (int, float, str, bytes):
        return False
    return field.decoder is not None or extensions.codec_for(field.member or "").decode is pictures.decode
