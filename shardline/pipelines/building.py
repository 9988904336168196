"""Build one batch of whole samples, as the recipe says."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardline.codecs import extensions, pictures
from shardline.codecs.image import Image
from shardline.collators.buffers import Allocate
from shardline.collators.layout import Assembly, Column, Draft, Field, Undecodable
from shardline.collators.padding import Misfit, is_sequence, stack
from shardline.errors import DecodeError, StageError
from shardline.pipelines import decoding
from shardline.pipelines.decoding import MISSING
from shardline.pipelines.functions import Chain, Functions
from shardline.pipelines.gathering import Gathering, is_sized_image, pad_of
from shardline.pipelines.recipe import Recipe
from shardline.pipelines.stats import DECODE, LOAD, PROCESS, Clock
from shardline.pipelines.tasks import Task
from shardline.shards import chance
from shardline.shards.rows import Rows

Spread = Callable[[Callable[[slice], Any], list[slice]], Iterable[Any]]
Sample = dict[str, Any]

_CHUNK_BYTES = 1 << 20
_IMAGE_CHUNK_BYTES = 2 << 20
# Resampling this many values takes about as long as decoding a byte of JPEG.
_VALUES_PER_BYTE = 8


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
        self.clock = clock
        self.failures: dict[int, DecodeError] = {}
        self.kept: Sequence[int] = range(len(task.rows))
        self._shop, self._recipe, self._task, self._rows = shop, shop.recipe, task, task.rows
        self._seeds = task.block.seeds[task.part]
        self._batch: dict[str, Any] = {}
        self.slow: dict[str, Field | Column] = {}

    def run(self) -> Any:
        """Return the batch, or None if no row was kept."""
        recipe = self._recipe
        gathering = Gathering(recipe, [self._task], self._shop.allocate)
        self._batch = batch = gathering.batches[0]
        self.slow = gathering.slow
        self.clock.lap(LOAD)
        samples = self._decode() if self.slow else []
        if self.failures and not self._drop_failures():
            return None
        if recipe.collate:
            made = self.call((recipe.collate,), samples)
            return {**batch, **made} if isinstance(made, Mapping) else made
        for name in dict.fromkeys(name for sample in samples for name in sample if name not in batch):
            self._assemble(name, [sample.get(name, MISSING) for sample in samples])
        for name in recipe.padded or ():
            if name not in batch:
                raise StageError(f"pad() names {name!r}, which the batch lacks", f"Choose from {', '.join(batch)}.")
        return self._lay_out(recipe.assembly) if recipe.assembly else batch

    def call(self, chain: Chain, value: Any) -> Any:
        """Apply one of the caller's functions to the whole batch."""
        try:
            return self._shop.functions(chain, [value], [int(self._seeds[0])], self._shop.spread is None)[0]
        except Misfit as misfit:
            misfit.cause = f"in the batch that begins with this sample, {misfit.cause}"
            raise self._error(misfit, self.kept) from misfit.__cause__

    def _drop_failures(self) -> bool:
        """Take the rows that failed out of the batch, and tell whether any are left."""
        sound = [at for at, row in enumerate(self.kept) if row not in self.failures]
        self.kept = [self.kept[at] for at in sound]
        for name, values in self._batch.items():
            self._batch[name] = [values[at] for at in sound] if isinstance(values, list) else values[sound]
        return bool(sound)

    def _lay_out(self, assembly: Assembly) -> dict[str, Any] | None:
        while True:
            batch, rows, seeds = self._batch, self._rows, self._seeds
            if self.failures:
                rows, seeds = Rows(rows.sheet, rows.at[self.kept]), seeds[self.kept]
            try:
                made = assembly.finish(Draft(dict(batch), rows, seeds, self._shop.allocate))
            except Undecodable as bad:
                error = DecodeError(bad.cause, bad.remedy, *rows.origin(bad.position, bad.member))
                if not self._shop.skip:
                    raise error from bad.__cause__
                self.failures[self.kept[bad.position]] = error
                if not self._drop_failures():
                    return None
            except Misfit as misfit:
                raise self._error(misfit, self.kept, misfit.member) from misfit.__cause__
            else:
                self.clock.lap(LOAD if assembly.members else PROCESS)
                return {"__key__": batch["__key__"], "__index__": batch["__index__"], **made}

    def _decode(self) -> list[Sample]:
        """Decode the other fields and map the samples, sharing the work among threads where that pays."""
        shop, count = self._shop, len(self._rows)
        size = max(1, count * _CHUNK_BYTES // max(self._task.stored, 1))
        if all(name in self._batch for name in self.slow):
            # Only images are left. They need no Python for each sample, so a chunk must outweigh its own handling.
            work = self._task.stored + sum(self._batch[name].size for name in self.slow) // _VALUES_PER_BYTE
            size = -(-count // min(shop.workers, 1 + work // _IMAGE_CHUNK_BYTES))
            size = min(size, max(1, 2 * count * _IMAGE_CHUNK_BYTES // max(work, 1)))
        elif self._recipe.maps or any(map(_is_heavy, self.slow.values())):
            size = min(size, -(-count // shop.workers))
        # What the first batch shows of a function should come from all of its samples.
        size = count if shop.functions.undecided else size
        chunks = [slice(at, min(at + size, count)) for at in range(0, count, size)]
        samples: list[Sample] = []
        for found, clock in (shop.spread if shop.spread and size < count else map)(self._chunk, chunks):
            samples += found
            self.clock.add(clock)
        self.clock.lap(None)
        return samples

    def _chunk(self, part: slice) -> tuple[list[Sample], Clock]:
        clock, recipe, batch, rows = Clock(), self._recipe, self._batch, self._rows[part]
        required = recipe.fields is not None or (recipe.decodes and not recipe.by_sample)
        columns = {"__key__": batch["__key__"][part], "__index__": batch["__index__"][part].tolist()}
        columns = columns if recipe.by_sample else {}
        viewed: list[object] = []
        for name, field in self.slow.items():
            if isinstance(field, Column):
                columns[name] = decoding.column(rows, field.name or name)
                continue
            member = rows.sheet.member(field.member or name)
            seeds = self._seeds[part]
            if isinstance(field.decoder, Image):
                # Images of one sample share their crop and flip, unless they are several views of one member.
                seeds = chance.draws(viewed.count(member), seeds)
                viewed.append(member)
            out = batch[name][part] if name in batch else None
            if is_sized_image(field) and not any(option.endswith(".gz") for option in member.alternatives):
                image = field.decoder
                values: Any = np.empty((len(rows), *image.shape()), image.levels.dtype) if out is None else out
                errors = decoding.images(rows, member, image, seeds, values, clock)
            else:
                contents = rows.contents(member)
                clock.lap(LOAD)
                values, errors = decoding.decode(rows, member, contents, field.decoder, required, seeds, out)
            for row, error in errors.items():
                if not self._shop.skip:
                    raise error
                self.failures.setdefault(part.start + row, error)
            if out is None:
                columns[name] = values
            clock.lap(DECODE)
        kept = [row for row in range(part.start, part.stop) if row not in self.failures] if columns else []
        samples = [
            {name: value for name, values in columns.items() if (value := values[row - part.start]) is not MISSING}
            for row in kept
        ]
        if recipe.maps:
            try:
                inline = self._shop.spread is None
                samples = self._shop.functions(recipe.maps, samples, self._seeds[kept].tolist(), inline)
            except Misfit as misfit:
                raise self._error(misfit, kept) from misfit.__cause__
        clock.lap(PROCESS)
        return samples, clock

    def _assemble(self, name: str, values: list[Any]) -> None:
        recipe, batch, pad = self._recipe, self._batch, pad_of(self._recipe, name)
        try:
            if lacking := [at for at, value in enumerate(values) if value is MISSING]:
                if recipe.decodes or recipe.maps:
                    raise Misfit(lacking[0], "others of its batch have this field", "Give all the same ones in map().")
                batch[name] = [None if value is MISSING else value for value in values]
            elif pad and (recipe.padded or all(map(is_sequence, values))):
                batch[name], batch[f"{name}_lengths"] = pad(values, self._shop.allocate)
            else:
                batch[name] = stack(values, self._shop.allocate)
        except Misfit as misfit:
            raise self._error(misfit, self.kept, name) from None
        except (TypeError, ValueError) as cause:
            unlike = Misfit(0, f"the batch's values do not form an array ({cause})", "Make them alike in map().")
            raise self._error(unlike, self.kept, name) from cause
        self.clock.lap(PROCESS)

    def _error(self, misfit: Misfit, rows: Sequence[int], name: str | None = None) -> StageError:
        return StageError(misfit.cause, misfit.remedy, *self._rows.origin(rows[misfit.position], name))


def _is_heavy(field: Field | Column) -> bool:
    """Tell whether decoding may well take long and release the GIL, however few the bytes."""
    if isinstance(field, Column) or field.decoder in (int, float, str, bytes):
        return False
    return field.decoder is not None or extensions.codec_for(field.member or "").decode is pictures.decode
