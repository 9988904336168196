"""Turn NumPy arrays into those of TensorFlow and JAX. On the CPU, both use an aligned array's memory as it is."""

from collections.abc import Callable
from typing import Any

import numpy as np

from shardline.codecs.arrays import to_array
from shardline.errors import StageError, UsageError, explain
from shardline.optional import extra
from shardline.shards.native import Array

NUMBERS = "biufc"

_ALIGNMENT = 64


def shareable(array: Array) -> Array:
    """Return the array if another library can take over its memory, and otherwise a copy."""
    if array.flags.c_contiguous and array.flags.writeable and array.dtype.isnative:
        return array
    return array.astype(array.dtype.newbyteorder("="), order="C")


def _converter(put: Callable[[Array], Any], device: Any) -> Callable[[Any], Any]:
    try:
        put(np.zeros(0, np.float32))
    except Exception as cause:  # Each library has errors of its own for this.
        raise UsageError(f"device={device!r} cannot be used ({explain(cause)})", "Name another.") from cause
    return lambda value: put(shareable(array)) if (array := to_array(value)).dtype.kind in NUMBERS else array


def _tensorflow(device: str | None) -> Callable[[Any], Any]:
    tf = extra("tensorflow")

    def put(array: Array) -> Any:
        with tf.device("CPU:0"):
            # DLPack takes any address, but TensorFlow's kernels abort the process on one that is not aligned.
            shared = array.size and not array.ctypes.data % _ALIGNMENT
            tensor = tf.experimental.dlpack.from_dlpack(array.__dlpack__()) if shared else tf.constant(array)
        if device is None:
            return tensor
        with tf.device(device):
            moved = tf.identity(tensor)
        # Asked for a device that it lacks, TensorFlow takes another without a word.
        asked, got = map(tf.DeviceSpec.from_string, (device, moved.device))
        if got.make_merged_spec(asked) != got:
            raise ValueError(f"TensorFlow chose {moved.device}")
        return moved

    return _converter(put, device)


def _jax(device: Any) -> Callable[[Any], Any]:
    """`device` is a device, a sharding or a platform's name."""
    jax = extra("jax")

    def put(array: Array) -> Any:
        target = jax.local_devices(backend=device)[0] if isinstance(device, str) else device
        narrow = _narrowed(array, jax.dtypes.canonicalize_dtype(array.dtype))
        return jax.device_put(narrow, target, may_alias=True).block_until_ready()

    return _converter(put, device)


def _narrowed(array: Array, dtype: np.dtype[Any]) -> Array:
    """Unless told to use 64 bits, JAX would wrap large integers around and make large floats infinite."""
    if dtype == array.dtype:
        return array
    with np.errstate(over="ignore"):
        narrow = array.astype(dtype)
    lost = narrow != array if dtype.kind in "iu" else np.isfinite(array) & ~np.isfinite(narrow)
    if lost.any():
        raise StageError(
            f"the value {array[lost][0]} does not fit {dtype}, which JAX uses in place of {array.dtype}",
            "Call jax.config.update('jax_enable_x64', True) first, or make the values smaller in map_batch().",
        )
    return narrow


CONVERTERS = {"tensorflow": _tensorflow, "jax": _jax}
