"""Hand a finished batch over: as NumPy arrays, or as the arrays of torch, TensorFlow or JAX on a device."""

import dataclasses
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from shardline.codecs.arrays import to_array
from shardline.codecs.image import Image
from shardline.collators.buffers import Buffers
from shardline.collators.layout import Field
from shardline.collators.padding import is_array
from shardline.errors import StageError, UsageError, explain, one_of
from shardline.pipelines import frameworks
from shardline.pipelines.recipe import Recipe
from shardline.shards.native import Bytes


class Delivery:
    """For a torch device other than the CPU, `recipe` leaves images as uint8, a quarter of the bytes to send, and
    they are normalised there. For CUDA, batches are built in pinned memory and each thread copies on its own stream."""

    def __init__(self, recipe: Recipe, to: str, device: Any) -> None:
        one_of("to", to, ("torch", "numpy", *frameworks.CONVERTERS))
        self.recipe, self._device = recipe, None
        self._convert: Callable[[Any], Any] = to_array
        self._late: dict[str, Image] = {}
        self._local = threading.local()
        if to == "numpy" and device is not None:
            raise UsageError("NumPy arrays cannot go to a device", "Drop device=, or deliver to='torch'.")
        if to in frameworks.CONVERTERS:
            self._convert = frameworks.CONVERTERS[to](device)
        if to == "torch":
            import torch

            self._torch, self._convert = torch, self._tensor
            try:
                # Making a tensor tries the device, and settles which one a bare "cuda" means for all threads.
                self._device = None if device is None else torch.empty(0, device=device).device
            except (RuntimeError, AssertionError, TypeError) as cause:
                raise UsageError(f"device={device!r} cannot be used ({explain(cause)})", "Name another.") from cause
        if self._device is not None and self._device.type == "cpu":
            self._device = None
        self._cuda = self._device is not None and self._device.type == "cuda"
        touched = recipe.chains or len(recipe.finish) > 1 or (recipe.assembly and recipe.assembly.alters_images)
        if self._device is not None and recipe.fields and not touched:
            fields = dict(recipe.fields)
            for name, field in recipe.fields.items():
                # Padding is meant as it stands, and must not be normalised.
                if name in (recipe.padded or ()) or not isinstance(field, Field):
                    continue
                if isinstance(image := field.decoder, Image) and image.size and image.levels.itemsize > 1:
                    self._late[name], fields[name] = image, dataclasses.replace(field, decoder=image.unscaled())
            self.recipe = dataclasses.replace(recipe, fields=fields)

    def buffers(self, spare: int) -> Buffers:
        return Buffers(spare, self._pinned) if self._cuda else Buffers(spare)

    def send(self, batch: Any) -> Any:
        """Convert a batch in the thread that built it. On return, the device no longer needs its host memory."""
        if not self._cuda:
            return self._send(batch)
        if not hasattr(self._local, "stream"):
            self._local.stream = self._torch.cuda.Stream(self._device)
        try:
            with self._torch.cuda.stream(self._local.stream):
                return self._send(batch)
        finally:
            # torch guards only pinned tensors of its own making from reuse, and these came by way of NumPy.
            self._local.stream.synchronize()

    def receive(self, batch: Any) -> None:
        """In the caller's thread, tell torch's allocator that the caller's stream now uses the batch."""
        if self._cuda:
            stream = self._torch.cuda.current_stream(self._device)
            for tensor in leaves(batch):
                if getattr(tensor, "is_cuda", False):
                    tensor.record_stream(stream)

    def _send(self, batch: Any) -> Any:
        if self._device is None:
            return _convert_all(batch, self._convert)
        # Positions index the caller's own tables, and an index on the CPU serves tables on any device.
        index = batch.get("__index__") if isinstance(batch, Mapping) else None
        sent = _convert_all(batch, lambda value: self._tensor(value) if value is index else self._move(value))
        for name in self._late.keys() & sent if self._late else ():
            sent[name] = normalise(sent[name], self._late[name])
        return sent

    def _tensor(self, value: Any) -> Any:
        numeric = isinstance(value, np.ndarray) and value.dtype.kind in frameworks.NUMBERS
        return self._torch.from_numpy(frameworks.shareable(value)) if numeric else value

    def _move(self, value: Any) -> Any:
        value = self._tensor(value)
        return value if isinstance(value, np.ndarray) else value.to(self._device, non_blocking=self._cuda)

    def _pinned(self, size: int) -> Bytes:
        with self._torch.cuda.device(self._device):
            return self._torch.empty(size, dtype=self._torch.uint8, pin_memory=True).numpy()


def normalise(pixels: Any, image: Image) -> Any:
    """Do to a tensor of uint8 images, on its own device, what `image.levels` does."""
    import torch

    shape = (-1, 1, 1) if image.layout == "CHW" else (-1,)
    exact = torch.float64 if image.levels.itemsize == 8 else torch.float32
    scale, shift = (torch.tensor(v, dtype=exact, device=pixels.device).view(shape) for v in image.scaling)
    return torch.addcmul(shift, pixels, scale).to(getattr(torch, image.levels.dtype.name))


def leaves(value: Any) -> Iterator[Any]:
    """Yield the arrays and tensors in nested dicts, tuples and lists. A list is judged by its first item."""
    if is_array(value):
        yield value
    elif isinstance(value, Mapping | tuple) or _holds_arrays(value):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from leaves(item)


def _holds_arrays(value: Any) -> bool:
    if not isinstance(value, list) or not value:
        return False
    # Lists as long as a batch are alike throughout, and may be long. Short ones may be a function's mixed results.
    return any(True for item in value[: 1 if len(value) > 8 else 8] if type(item) is not str for _ in leaves(item))


def _convert_all(value: Any, convert: Callable[[Any], Any]) -> Any:
    if type(value) is dict or isinstance(value, Mapping):
        converted = {}
        try:
            for name, item in value.items():
                converted[name] = convert(item) if type(item) is np.ndarray else _convert_all(item, convert)
        except StageError as error:
            error.member = error.member or name
            raise
        return converted
    if isinstance(value, tuple) or _holds_arrays(value):
        items = [_convert_all(item, convert) for item in value]
        return getattr(value, "_make", type(value))(items)
    return convert(value) if is_array(value) else value
