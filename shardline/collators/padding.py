"""Stack the values of one field into one array, padding them if asked."""

import numbers
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardline.codecs.arrays import to_array
from shardline.codecs.audio import Waveform
from shardline.collators.buffers import Allocate
from shardline.errors import UsageError, whole_number
from shardline.shards.native import Array, Ints


class Misfit(Exception):
    """The value at `position` does not fit the batch. The caller knows which sample that is."""

    def __init__(self, position: int, cause: str, remedy: str, member: str | None = None) -> None:
        super().__init__(position, cause, remedy, member)
        self.position, self.cause, self.remedy, self.member = position, cause, remedy, member


@dataclass(frozen=True, slots=True)
class Pad:
    """Stack B arrays that differ only along `axis` (of one sample) by filling each one's tail with `value`.

    That axis becomes as long as the longest, rounded up to a `multiple`, or exactly `to`. An array longer than `to`
    is an error: nothing is cut off.
    """

    value: float = 0
    axis: int = 0
    multiple: int = 1
    to: int | None = None

    def __post_init__(self) -> None:
        whole_number("axis", self.axis, None)
        whole_number("multiple", self.multiple)
        if not isinstance(self.value, numbers.Number | np.bool_):
            raise UsageError(f"the padding value is {self.value!r}", "Give a number.")
        if self.to is not None and whole_number("to", self.to) % self.multiple:
            raise UsageError(f"to={self.to} is no multiple of {self.multiple}", "Give only one of the two.")

    def extent(self, lengths: Ints, longest: int | None = None) -> int:
        """Return the padded length."""
        longest = int(lengths.max()) if longest is None else longest
        if self.to is not None and longest > self.to:
            raise Misfit(
                int(lengths.argmax()),
                f"its length is {longest}, and Pad(to={self.to}) cuts nothing off",
                "Raise `to`, leave long samples out with where(), or shorten them in map().",
            )
        return self.to or -(-longest // self.multiple) * self.multiple

    def filler(self, dtype: np.dtype[Any]) -> Array:
        """Return `value` as one element of `dtype`."""
        with np.errstate(invalid="ignore", over="ignore"):
            filler = np.array([self.value]).astype(dtype)
        if dtype.kind in "biu" and filler.item() != self.value:
            raise Misfit(0, f"{dtype} cannot hold the padding value {self.value}", "Convert the field in map().")
        return filler

    def __call__(self, values: Sequence[Any], allocate: Allocate = np.empty) -> tuple[Array, Ints]:
        """Return the padded array, of the values' common dtype, and their lengths as int64."""
        _check_audio(values)
        arrays = [to_array(value) for value in values]
        first = arrays[0].shape
        if not -len(first) <= self.axis < len(first):
            raise Misfit(0, f"its shape {first} has no axis {self.axis} to pad", "Check the field and the axis.")
        axis = self.axis % len(first)
        for position, array in enumerate(arrays):
            shape = array.shape
            if len(shape) != len(first) or shape[:axis] + shape[axis + 1 :] != first[:axis] + first[axis + 1 :]:
                cause = f"its shape {shape} differs from the batch's {first} on other axes than {self.axis}"
                raise Misfit(position, cause, "Name the ragged axis, as in pad({name: sl.Pad(axis=-1)}).")
        lengths = np.array([array.shape[axis] for array in arrays], np.int64)
        # An empty list has no dtype of its own, though NumPy gives it one.
        typed = [a.dtype for a, value in zip(arrays, values, strict=True) if a.size or not isinstance(value, list)]
        dtype = np.result_type(*set(typed or [np.dtype(np.int64)]))
        out = allocate((len(arrays), *first[:axis], self.extent(lengths), *first[axis + 1 :]), dtype)
        filler, before = self.filler(dtype), (slice(None),) * axis
        for row, array, length in zip(out, arrays, lengths.tolist(), strict=True):
            row[(*before, slice(length))] = array
            row[(*before, slice(length, None))] = filler
        return out, lengths


def _check_audio(values: Sequence[Any]) -> None:
    if Waveform not in set(map(type, values)):
        return
    rates = {at: value.sample_rate for at, value in enumerate(values) if isinstance(value, Waveform)}
    first = next(iter(rates.values()))
    for position, rate in rates.items():
        if rate != first:
            raise Misfit(
                position,
                f"the batch mixes sample rates: this audio has {rate} Hz, and an earlier one {first} Hz",
                "Keep one rate with where(), as in c['wav.sample_rate'] == 16000, or resample in map() and return a "
                "plain array.",
            )
    if len({values[at].ndim for at in rates}) > 1:
        position = next(at for at in rates if values[at].ndim > 1)
        remedy = "Keep one kind with where(), as in c['wav.channels'] == 1, or average the channels in map()."
        raise Misfit(position, "the batch mixes mono audio with this one, which has several channels", remedy)


def is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or is_tensor(value)


def is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def is_sequence(value: Any) -> bool:
    """Tell whether a bare `pad()` applies: to an array with an axis, or a list of numbers such as token ids."""
    if isinstance(value, list):
        return all(isinstance(item, numbers.Number) for item in value)
    return is_array(value) and value.ndim > 0


def stack(values: list[Any], allocate: Allocate = np.empty) -> Any:
    """Stack numbers, or arrays of one shape, along a new first axis. Anything else stays a list."""
    if all(isinstance(value, int | float | np.number | np.bool_) for value in values):
        numbers = np.array(values)
        # NumPy makes floats, which round, of integers on both sides of 2**63.
        if numbers.dtype.kind == "f" and all(isinstance(value, int | np.integer) for value in values):
            return np.array(values, np.uint64) if min(values) >= 0 else values
        return numbers
    if not all(map(is_array, values)):
        return values
    _check_audio(values)
    for position, value in enumerate(values):
        if value.shape != values[0].shape:
            cause = f"its shape {tuple(value.shape)} differs from the batch's {tuple(values[0].shape)}"
            raise Misfit(position, cause, "Add pad() for sequences, or decode images with sl.Image(size).")
    if all(map(is_tensor, values)):
        return sys.modules["torch"].stack(values)
    arrays = [to_array(value) for value in values]
    return np.stack(arrays, out=allocate((len(arrays), *arrays[0].shape), np.result_type(*{a.dtype for a in arrays})))
