"""Call other libraries' transforms, tokenizers and collators as each expects. None of those libraries is imported."""

import copy
import functools
import inspect
import random
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import PIL.Image

from shardline.pipelines import frameworks

Call = Callable[..., Any]


def takes_rng(call: Call) -> bool:
    try:
        return "rng" in inspect.signature(call).parameters
    except (ValueError, TypeError):  # Some built-in functions have no signature.
        return False


def adapted(stage: str, call: Call, field: str | None) -> Call:
    """Return a function of the whole sample, batch or list of samples. With a `field`, `call` gets only that."""
    if _is_from("albumentations", call):
        call = functools.partial(_albumentations, call, [], field is not None)
    elif _is_from("torchvision", call):
        first = getattr(call, "transforms", None) or [call]
        call = functools.partial(_torchvision, call, type(first[0]).__name__ == "ToPILImage")
    elif stage == "collate" and _is_from("transformers", call):
        call = functools.partial(_transformers_collator, call)
    if field is None:
        return call
    return functools.partial(_on_field_with_rng if takes_rng(call) else _on_field, call, field)


def _is_from(package: str, value: Any) -> bool:
    owners = [value] if inspect.isfunction(value) else type(value).__mro__
    return any(str(owner.__module__).partition(".")[0] == package for owner in owners)


def _on_field(call: Call, field: str, values: Mapping[str, Any], **keywords: Any) -> dict[str, Any]:
    if field not in values:
        raise LookupError(f"there is no field {field!r} among {', '.join(values)}")
    made = call(values[field], **keywords)
    if not (isinstance(made, Mapping) and _is_from("transformers", made)):
        return {**values, field: made}
    # Models and collators look for `input_ids` and the like at the top.
    rest = {name: value for name, value in values.items() if name != field}
    if taken := rest.keys() & made.keys():
        raise ValueError(f"the result for {field!r} would replace {min(taken)!r}; return dict(result) to nest it")
    return {**rest, **made}


def _on_field_with_rng(call: Call, field: str, values: Mapping[str, Any], rng: np.random.Generator) -> dict[str, Any]:
    return _on_field(call, field, values, rng=rng)


def _albumentations(transform: Any, spare: list[Any], is_image: bool, value: Any, rng: np.random.Generator) -> Any:
    """A transform holds its own generators, so each call seeds a copy that no other thread is using."""
    try:
        own = spare.pop()
    except IndexError:
        own = copy.deepcopy(transform)
    # `set_random_seed` would give each step of a Compose the same numbers.
    own.set_random_state(rng, random.Random(rng.bytes(16)))
    made = own(image=value)["image"] if is_image else own(**value)
    spare.append(own)
    return made


def _torchvision(transform: Call, wants_array: bool, value: Any) -> Any:
    """Given NumPy arrays, the first transforms raise, and those of v2 return them unchanged without a word."""
    if isinstance(value, tuple):
        return transform(*map(_picture_or_tensor, value))
    if isinstance(value, Mapping):
        # v2 takes the first tensor for the image, so labels must not become tensors.
        return transform({k: _picture_or_tensor(v) if getattr(v, "ndim", 0) > 2 else v for k, v in value.items()})
    return transform(value if wants_array else _picture_or_tensor(value))


def _picture_or_tensor(value: Any) -> Any:
    import torch

    if not isinstance(value, np.ndarray):
        return value
    if value.dtype == np.uint8 and value.shape[2:] == (3,):
        return PIL.Image.fromarray(value)
    return torch.from_numpy(frameworks.shareable(value))


def _transformers_collator(collator: Call, samples: list[dict[str, Any]]) -> Any:
    """These make a tensor of every field, so text goes around them."""
    apart = [name for name, value in samples[0].items() if isinstance(value, str | bytes) or name == "__index__"]
    made = collator([{name: value for name, value in sample.items() if name not in apart} for sample in samples])
    return {**{name: [sample[name] for sample in samples] for name in apart if name != "__index__"}, **made}
