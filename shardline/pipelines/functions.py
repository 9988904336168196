"""Run the caller's functions so that their random numbers depend on the position alone.

Threads share the global generators, and so does the training loop. A function that draws from them therefore runs in
other processes, where they are seeded for each call. Which functions do is read from their code, or else seen on the
loader's first batch, which is built in the caller's thread, with the generators seeded alike and then put back.
"""

import contextlib
import functools
import importlib
import itertools
import os
import pickle
import random
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from typing import Any

import cloudpickle
import numpy as np
from loky import BrokenProcessPool, ProcessPoolExecutor

from shardline.collators.padding import Misfit
from shardline.errors import StageError, UsageError, explain
from shardline.pipelines.drawing import may_draw
from shardline.pipelines.recipe import Function
from shardline.shards import chance

Chain = tuple[Function, ...]

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
_installed: list[dict[int, Chain]] = []


class Functions:
    """The chains of functions of one loader, and the processes that run some of them."""

    def __init__(self, chains: list[Chain]) -> None:
        self._parts = {chain: _parts(chain) for chain in chains}
        self._chains = [part for chain in chains for part in self._parts[chain]]
        self._in_processes = list(map(_needs_processes, self._chains))
        self._pool: ProcessPoolExecutor | None = None
        self._shipped = b""

    @property
    def undecided(self) -> bool:
        return None in self._in_processes

    def start(self, workers: int) -> None:
        """Have processes ready, with the functions as they are now, if any need them."""
        chains = {number: chain for number, chain in enumerate(self._chains) if self._in_processes[number]}
        try:
            shipped = cloudpickle.dumps(chains) if chains else b""
        except Exception as cause:
            raise UsageError(
                f"a function must run in other processes, as it draws from a global random generator or was given "
                f"processes=True, but it cannot be sent there ({explain(cause)})",
                "Let it take the parameter `rng` and draw from that, or pass processes=False.",
            ) from cause
        if shipped != self._shipped:
            self.close()
            self._shipped = shipped
            arguments = shipped, os.getpid(), "torch" in sys.modules
            self._pool = ProcessPoolExecutor(workers, initializer=_install, initargs=arguments, env=_ONE_THREAD)

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(kill_workers=True)
        self._pool, self._shipped = None, b""

    def __call__(self, chain: Chain, items: list[Any], seeds: list[int], inline: bool) -> list[Any]:
        """Apply one of the chains to each item. `inline` says that this is the only thread at work."""
        for part in self._parts[chain]:
            items = self._run(part, items, seeds, inline)
        return items

    def _run(self, chain: Chain, items: list[Any], seeds: list[int], inline: bool) -> list[Any]:
        number = self._chains.index(chain)
        choice = self._in_processes[number]
        if choice is False or (choice is None and not inline):
            return _apply(chain, number, items, seeds)
        if inline:
            drew: list[bool] = []
            with _generators_kept():
                results = _apply(chain, number, items, seeds, seed_globals=True, drew=None if choice else drew)
            if choice is None and items:
                self._in_processes[number] = any(drew)
            return results
        if not (pool := self._pool):
            raise UsageError("the loader was closed", "Loop over it anew.")
        try:
            return pool.submit(_apply_installed, number, items, seeds).result()
        except (BrokenProcessPool, pickle.PicklingError, TypeError, AttributeError) as cause:
            remedy = "Check that it has memory enough, and that its arguments and results can be pickled."
            raise StageError(f"{chain[0].stage}() failed in its process ({explain(cause)})", remedy) from cause


def _parts(chain: Chain) -> list[Chain]:
    """Set apart the functions that must stay in this process, since their neighbours may have to leave it."""
    return [tuple(part) for _, part in itertools.groupby(chain, lambda function: function.processes is False)]


def _needs_processes(chain: Chain) -> bool | None:
    """Return None where the first batch must tell."""
    if choices := {function.processes for function in chain} - {None}:
        return True in choices
    if any(may_draw(function.call) for function in chain):
        # Code that only might draw is no reason to refuse a function that cannot be sent.
        with contextlib.suppress(Exception):
            return bool(cloudpickle.dumps(chain))
    return None


def _apply(
    chain: Chain,
    number: int,
    items: list[Any],
    seeds: list[int],
    seed_globals: bool = False,
    drew: list[bool] | None = None,
) -> list[Any]:
    results, random_at_all = [], seed_globals or any(function.takes_rng for function in chain)
    for position, (item, seed) in enumerate(zip(items, seeds, strict=True)):
        seed = chance.key_of(seed, number) if random_at_all else 0
        if seed_globals:
            _seed(seed)
        before = _states() if drew is not None else None
        for step, function in enumerate(chain):
            try:
                call = function.call
                item = call(item, rng=np.random.default_rng([seed, step])) if function.takes_rng else call(item)
            except Exception as cause:
                problem = f"the function given to {function.stage}() raised {explain(cause)}"
                raise Misfit(position, problem, "Its traceback is above.") from cause
            if function.stage == "map" and not isinstance(item, Mapping):
                problem = f"the function given to map() returned {type(item).__name__}"
                raise Misfit(position, problem, "Return the sample as a dict. To drop samples, use where().")
        if drew is not None:
            drew.append(_states() != before)
        results.append(item)
    return results


def _torch_generator() -> Any:
    return sys.modules["torch"].default_generator if "torch" in sys.modules else None


def _seed(seed: int) -> None:
    random.seed(seed)
    # Python and NumPy run the same generator, so equal seeds would give them equal numbers.
    np.random.seed([seed >> 32, seed & 0xFFFFFFFF, 1])
    if generator := _torch_generator():
        generator.manual_seed(seed)


def _states() -> tuple[Any, ...]:
    generator = _torch_generator()
    return random.getstate(), pickle.dumps(np.random.get_state()), generator and generator.get_state().numpy().tobytes()


@contextlib.contextmanager
def _generators_kept() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(functools.partial(np.random.set_state, np.random.get_state()))
        if generator := _torch_generator():
            stack.callback(generator.set_state, generator.get_state())
        yield


def _install(shipped: bytes, parent: int, with_torch: bool) -> None:
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    if with_torch:
        # A function that imports torch itself would otherwise find it unseeded on its first call.
        importlib.import_module("torch")
    _installed.append(pickle.loads(shipped))


def _end_with(parent: int) -> None:
    """A training process that is killed cannot end its pool."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def _apply_installed(number: int, items: list[Any], seeds: list[int]) -> list[Any]:
    return _apply(_installed[0][number], number, items, seeds, seed_globals=True)
