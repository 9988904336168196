"""Libraries that only some formats and stores need."""

import importlib
from types import ModuleType

from shardline.errors import UsageError

_EXTRAS = {
    "azure": "azure",
    "cbor2": "cbor",
    "crc32c": "records",
    "google.auth": "gcs",
    "google.protobuf": "records",
    "huggingface_hub": "hf",
    "lmdb": "records",
    "ray": "ray",
    "soundfile": "audio",
    "tokenizers": "tokenizers",
}


def extra(module: str) -> ModuleType:
    """Import a library, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as cause:
        names = (f"'shardline[{name}]'" for library, name in _EXTRAS.items() if module.startswith(library))
        remedy = f"Run `pip install {next(names, module.partition('.')[0])}`."
        raise UsageError(f"this needs {module}, which is not installed", remedy) from cause
