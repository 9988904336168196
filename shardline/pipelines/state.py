"""A loader's place in its epochs, and that place as a saved state."""

from collections.abc import Mapping
from dataclasses import astuple, dataclass, replace
from typing import Any

import numpy as np
import xxhash

from shardline.errors import StateError
from shardline.pipelines.plans.balanced import Balanced, codes
from shardline.pipelines.plans.census import Census
from shardline.pipelines.plans.epoch import History, extended
from shardline.pipelines.plans.order import Window
from shardline.pipelines.plans.population import Population
from shardline.pipelines.plans.samples import Bucket
from shardline.pipelines.plans.units import Batching

VERSION = 1

_FIELDS = ("version", "data", "plan", "epoch", "done", "window")
_FRESH = "Build the loader as it was when the state was saved, or begin an epoch afresh with set_epoch()."


@dataclass(frozen=True, slots=True)
class Place:
    """The epoch, the steps delivered in it, and the shuffle window, which stays as it is if the data moves."""

    epoch: int
    history: History
    window: Window

    def after(self, world: int, steps: int) -> "Place":
        return replace(self, history=extended(self.history, world, steps))

    def at_start_of(self, epoch: int) -> "Place":
        return Place(epoch, (), self.window)


def save(place: Place, population: Population, batching: Batching) -> dict[str, Any]:
    """Return a flat dict of integers and strings, which every kind of checkpoint keeps as it is."""
    state: dict[str, Any] = {
        "version": VERSION,
        "data": population.selection.fingerprint,
        "plan": _plan(population, batching),
        "epoch": place.epoch,
        "done": " ".join(f"{world}x{steps}" for world, steps in place.history),
        "window": "{}x{}".format(*place.window),
    }
    return {**state, "checksum": _digest(*state.values())}


def load(state: Mapping[str, Any], population: Population, batching: Batching) -> Place:
    if isinstance(state, Mapping) and isinstance(state.get("version"), int) and state["version"] > VERSION:
        raise StateError(f"the state has format version {state['version']}", "Upgrade shardline.")
    if not isinstance(state, Mapping) or state.get("checksum") != _digest(*map(state.get, _FIELDS)):
        raise StateError("this is no loader's state, or it is damaged", "Pass what state_dict() returned, unchanged.")
    if state["data"] != population.selection.fingerprint:
        raise StateError("the state was saved from other data: the shards or the selection differ", _FRESH)
    if state["plan"] != _plan(population, batching):
        cause = (
            "the state was saved with other plan settings: the seed, the batching, the mix, or the counts or columns"
        )
        raise StateError(f"{cause} that the plan rests on", _FRESH)
    history = tuple(map(_pair, state["done"].split()))
    return Place(int(state["epoch"]), history, Window(*_pair(state["window"])))


def _plan(population: Population, batching: Any) -> str:
    draws = (number for draw in population.draws for number in draw)
    settings = type(batching).__name__, *astuple(batching), population.seed, population.window, *draws
    if settings not in population.memo:
        population.memo[settings] = _digest(*settings, *_grounds(population, batching))
    return population.memo[settings]


def _grounds(population: Population, batching: Batching) -> list[str]:
    """Return what else decides the order, and can change while the shards' bytes stay the same."""
    selection, arrays = population.selection, []
    if not selection.catalog.counted:
        return ["uncounted"]
    if isinstance(batching, Balanced) and len(selection):
        arrays = [codes(selection, column) for column in (batching.by, batching.camera) if column]
    elif isinstance(batching, Bucket) and len(selection) and not batching.by.endswith(".length"):
        census = Census.of(population, batching.by, batching.exact)
        arrays = [census.cells, census.lengths, census.totals]
    return [xxhash.xxh64_hexdigest(np.ascontiguousarray(array).data) for array in arrays]


def _digest(*values: object) -> str:
    return xxhash.xxh64_hexdigest("\n".join(map(str, values)).encode())


def _pair(text: str) -> tuple[int, int]:
    first, second = text.split("x")
    return int(first), int(second)
