"""Keep Lightning's loops in step with a loader.

Lightning asks for `len` once, before it loads a loader's state, and in some runs never loads that state. It would end
epochs early, skip their validation, or repeat batches. All that it offers a loader is a call of `sampler.set_epoch`
before each epoch, so the loop that makes the call is looked up on the stack and put right there.
"""

import sys
import traceback
from dataclasses import dataclass
from typing import Any

_FIT, _EVALUATION = ".loops.fit_loop", ".loops.evaluation_loop"


def calling_loop() -> Any:
    """Return the innermost loop of Lightning's that this call comes from, or None."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if str(frame.f_globals.get("__name__")).endswith((_FIT, _EVALUATION)):
            return frame.f_locals.get("self")
    return None


@dataclass(slots=True)
class Follower:
    ahead: int = 0
    """How many of the delivered batches the trainer holds back. It looks ahead where there is no length."""
    lag: int = 0
    """How far the trainer's epochs are ahead of the loader's. It counts one that `max_steps` stopped as finished."""

    def begin_epoch(self, loader: Any, epoch: int, endless: bool) -> None:
        loop = calling_loop()
        if loop is not None and type(loop).__module__.endswith(_FIT):
            self._train(loop, loader, epoch, endless)
        elif not endless:
            loader.set_epoch(epoch)
            if loop is not None:
                _renew(loop._max_batches, loop._combined_loader, loader, loop.trainer.limit_val_batches)

    def _train(self, loop: Any, loader: Any, epoch: int, endless: bool) -> None:
        trainer, combined, fetcher = loop.trainer, loop._combined_loader, loop._data_fetcher
        self.ahead = getattr(fetcher, "prefetch_batches", 0) if fetcher.length is None else 0
        # States are left over if `estimated_stepping_batches` set the data up early, or if an epoch had just ended.
        if stale := bool(loop._combined_loader_states_to_load and (loop.restarting or endless)):
            combined._load_state_dicts(loop._combined_loader_states_to_load)
            loop._combined_loader_states_to_load = []
        if not endless:
            state = loader.state_dict()
            if loop.restarting:
                anew = _clear_finished_epoch(loop)
                self.lag = epoch - state["epoch"] - anew if state["done"] else 0
            elif epoch < self.lag or not loop.epoch_progress.total.started:
                self.lag = 0
            loader.set_epoch(epoch - self.lag)
            stale |= bool(getattr(fetcher, "batches", None)) and state["epoch"] != epoch - self.lag
            if _renew(combined.limits, combined, loader, trainer.limit_train_batches) and fetcher.length is not None:
                loop.max_batches = fetcher.length = len(combined)
                if isinstance(trainer.val_check_interval, float) and trainer.val_check_batch is not None:
                    trainer.val_check_batch = max(int(loop.max_batches * trainer.val_check_interval), 1)
        if stale:
            iter(fetcher)


def _clear_finished_epoch(loop: Any) -> bool:
    """Have a restart count steps from 0 if it begins a new epoch, and tell whether it does."""
    progress, after_batch = loop.epoch_loop.batch_progress, loop.epoch_loop.restarted_on_train_batch_end
    if progress.is_last_batch and (after_batch or not loop.restarted_mid_epoch):
        progress.reset_on_run()
        # Lightning is about to count the batch after which it saved as completed.
        progress.current.completed -= after_batch
    return not progress.current.ready


def _renew(limits: list[float], combined: Any, loader: Any, limit: float) -> bool:
    """Give the loader's present length to the limits, in place, as running iterators share them."""
    try:
        steps = len(loader)
    except TypeError:
        return False
    for number, each in enumerate(combined.flattened):
        if each is loader:
            limits[number] = min(steps, limit) if isinstance(limit, int) else max(int(steps * limit), 1)
    return True
