"""`Batches`: what is done to each batch."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from shardline.codecs.handlers import Handler, Handlers, is_handler
from shardline.collators.layout import Layout
from shardline.collators.padding import Pad
from shardline.errors import ShardlineError, UsageError, explain
from shardline.pipelines.columns import Columns
from shardline.pipelines.loader import Loader
from shardline.pipelines.plans.packed import Pack
from shardline.pipelines.plans.population import Population
from shardline.pipelines.plans.units import Batching
from shardline.pipelines.recipe import Function, Recipe, Transform, field_of

_ORDER = "Stages go in this order: decode, any maps, pad or collate, then any map_batch and to_tuple."


@dataclass(frozen=True, eq=False, repr=False)
class Batches:
    """A dataset cut into batches. Every verb returns new batches, and nothing runs until `prefetch`.

    The caller's functions see NumPy arrays, and may return those or torch tensors. One with a parameter `rng` gets a
    NumPy generator that is seeded by the seed, the epoch and the position. One that draws from the global generators
    of `random`, NumPy or torch runs in other processes, where those are seeded the same way; `processes` overrides
    that choice, and True also suits heavy pure Python.
    """

    _population: Population
    _metadata: Mapping[str, Any]
    _batching: Batching
    _recipe: Recipe = field(default_factory=Recipe)

    def decode(self, fields: Mapping[str, Any] | Sequence[str] | Handler | None = None, *more: Handler) -> "Batches":
        """Decode every member by its extension, or read only `fields`: names, or a dict of names and decoders.

        webdataset's handlers and image specs, such as "pil", may follow `fields` or take their place. They come before
        the extension's codec.
        """
        self._refuse_after("decode", self._recipe != Recipe())
        chosen, given = (None, (fields, *more)) if is_handler(fields) else (fields, more)
        named, handlers = _named("decode", chosen), Handlers.of(given) if given else None
        named = named and {name: field_of(name, how, handlers) for name, how in named.items()}
        return self._with(decodes=True, fields=named, handlers=handlers)

    def map(self, function: Transform, *, processes: bool | None = None) -> "Batches":
        """Replace each sample, a dict, by the dict that `function` returns. A dict of functions replaces fields."""
        self._refuse_after("map", self._assembled)
        return self._with(maps=(*self._recipe.maps, *Function.each("map", function, processes)))

    def pad(self, fields: Mapping[str, Pad] | Sequence[str] | None = None) -> "Batches":
        """Pad every sequence with zeros on its first axis, or only `fields`, and add `<name>_lengths` for each."""
        self._refuse_after("pad", self._assembled)
        named = _named("pad", fields)
        for name, how in (named or {}).items():
            if not isinstance(how, Pad | None):
                raise UsageError(f"pad() was given {how!r} for {name!r}", "Give sl.Pad(value=..., axis=...).")
        return self._with(pads=True, padded=named and {name: how or Pad() for name, how in named.items()})

    def collate(self, how: Layout | Callable[..., Any], *, processes: bool | None = None) -> "Batches":
        """Make each batch in a layout of `sl.collators`, or by calling a function on its list of samples."""
        self._refuse_after("collate", self._assembled)
        if isinstance(how, type) and issubclass(how, Layout):
            raise UsageError(f"collate() was given the class {how.__name__}", f"Give {how.__name__}(...).")
        if not isinstance(how, Layout):
            return self._with(collate=Function.of("collate", how, processes))
        if self._recipe.fields or self._recipe.maps:
            cause = f"{type(how).__name__} reads and decodes its members itself"
            raise UsageError(cause, "Drop decode() and map(), and change its batches in map_batch().")
        try:
            assembly = how.assembly(self._metadata, Columns(self._population.selection))
        except ShardlineError:
            raise
        except (TypeError, ValueError, LookupError, AttributeError) as cause:
            problem = f"the dataset's metadata or columns do not suit {type(how).__name__} ({explain(cause)})"
            raise UsageError(problem, "Pack the dataset with this layout's writer.") from cause
        fields = {name: field_of(name, given) for name, given in assembly.fields.items()}
        return self._with(decodes=True, fields=fields, padded=assembly.padded or None, assembly=assembly)

    def map_batch(self, function: Transform, *, processes: bool | None = None) -> "Batches":
        """Replace each batch by what `function` returns. A dict of functions replaces fields."""
        return self._with(finish=(*self._recipe.finish, *Function.each("map_batch", function, processes)))

    def to_tuple(self, *names: str) -> "Batches":
        """Replace each batch by a tuple of these fields. Of the alternatives in `"jpg;png"`, the first present wins."""
        if not names or not all(isinstance(name, str) for name in names):
            raise UsageError(f"to_tuple() was given {names!r}", "Give field names, as in to_tuple('jpg', 'cls').")
        return self._with(finish=(*self._recipe.finish, names))

    def prefetch(
        self,
        depth: int | None = None,
        workers: int | None = None,
        device: Any = None,
        to: str = "torch",
        rank: int | None = None,
        world_size: int | None = None,
        on_error: str = "raise",
        memory: int | str = "512MiB",
    ) -> Loader:
        """Build batches ahead of the loop, on `workers` threads (0 for none), and deliver them `to` a framework.

        At most `depth` batches are built ahead, and after the first no more than fit in `memory`. `on_error="skip"`
        leaves out samples that cannot be decoded.
        """
        settings = (self._population, self._batching, self._recipe)
        return Loader(*settings, depth, workers, device, to, rank, world_size, on_error, memory)

    def __iter__(self) -> Iterator[Any]:
        raise UsageError("batches are only a recipe until they have a loader", "Add .prefetch() and loop over that.")

    def __repr__(self) -> str:
        return f"Batches({self._batching} of {self._population})"

    @property
    def _assembled(self) -> bool:
        return bool(self._recipe.pads or self._recipe.collate or self._recipe.assembly or self._recipe.finish)

    def _with(self, **changes: Any) -> "Batches":
        return replace(self, _recipe=replace(self._recipe, **changes))

    def _refuse_after(self, verb: str, too_late: bool) -> None:
        if isinstance(self._batching, Pack):
            raise UsageError(f"{verb}() cannot follow pack(), whose rows are arrays already", "Use map_batch().")
        if too_late:
            raise UsageError(f"{verb}() comes too late", _ORDER)


def _named(verb: str, fields: object) -> dict[str, Any] | None:
    if fields is None:
        return None
    names = [fields] if isinstance(fields, str) else fields
    if not isinstance(names, Mapping | Sequence) or not names or not all(isinstance(name, str) for name in names):
        raise UsageError(f"{verb}() was given {fields!r:.60}", "Give nothing, a list of names, or a dict by name.")
    return dict(names) if isinstance(names, Mapping) else dict.fromkeys(names)
