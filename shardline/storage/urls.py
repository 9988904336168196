"""From a path or a URL to its address."""

import os
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from shardline.errors import SourceError, UsageError
from shardline.storage.address import Address
from shardline.storage.local import LOCAL
from shardline.storage.network import Patience, frozen
from shardline.storage.pipes import PipeStore

Location = str | os.PathLike[str]
StorageOptions = Mapping[str, Any] | None

_SCHEME = re.compile(r"pipe:|([a-zA-Z][a-zA-Z0-9+]*)://")
_BUCKETS = {"s3": "s3", "s3a": "s3", "gs": "gs", "gcs": "gs", "az": "az", "azure": "az"}
# What these options are called in fsspec and in the providers' own libraries.
_SYNONYMS = {
    **dict.fromkeys(("anon", "anonymous"), "skip_signature"),
    "endpoint_url": "endpoint",
    "key": "access_key_id",
    "region_name": "region",
    "sas_token": "sas_key",
    "secret": "secret_access_key",
    "service_account_path": "service_account",
}


def _text(location: Location) -> str:
    text = os.fspath(location) if isinstance(location, str | os.PathLike) else None
    if not isinstance(text, str):
        raise UsageError(f"a location is {type(location).__name__}", "Give a path or a URL, as a string or a Path.")
    if "\0" in text:
        raise UsageError("a location holds a NUL character", "Check where the path comes from.")
    return text


def is_remote(location: Location) -> bool:
    scheme = _SCHEME.match(_text(location))
    return scheme is not None and scheme[0].lower() != "file://"


def local_path(location: Location) -> str:
    """Return the path that a plain path or a `file://` URL means."""
    text = _text(location)
    if is_remote(text):
        raise SourceError(f"this must be on disk, not at {text.partition(':')[0]}:", "Copy or mount it.")
    if text[:7].lower() == "file://":
        return unquote(text[7:].removeprefix("localhost"))
    if not text:
        raise UsageError("the path is empty", "Give a path, or '.' for the current folder.")
    return os.path.expanduser(text)


def locate(location: Location, storage_options: StorageOptions = None) -> Address:
    text = _text(location)
    if not is_remote(text):
        return Address(LOCAL, os.path.abspath(local_path(text)))
    if not isinstance(storage_options, Mapping | None):
        raise UsageError("storage_options is no dict", "Give one, such as {'endpoint': 'https://...'}.")
    given = (
        (re.sub("^(aws|google|azure_storage)_", "", str(n)), value) for n, value in (storage_options or {}).items()
    )
    options = {_SYNONYMS.get(name, name): value for name, value in given if value is not None}
    if not isinstance(options.get("headers", {}), Mapping):
        raise UsageError("the storage option headers is no dict", "Give one, such as {'Authorization': '...'}.")
    patience, headers = Patience.taken_from(options), frozen(options.pop("headers", {}))
    if text.startswith("pipe:"):
        return Address(PipeStore(patience), text.removeprefix("pipe:"))
    scheme, rest = text.split("://", 1)
    scheme, (host, _, path) = scheme.lower(), rest.partition("/")
    if scheme in _BUCKETS and re.fullmatch(r"[\w.$-]+", host):
        from shardline.storage.buckets import BucketStore

        return Address(BucketStore(_BUCKETS[scheme], host, frozen(options), patience), f"/{path}".rstrip("/") or "/")
    if scheme in ("http", "https") and (parts := re.match(r"([^/?#]+)([^?#]*)(\?[^#]*)?", rest)):
        from shardline.storage.web import WebStore

        return Address(
            WebStore(f"{scheme}://{parts[1]}", parts[3] or "", headers, patience), parts[2].rstrip("/") or "/"
        )
    if scheme == "hf" and (parts := re.fullmatch(r"datasets/([^/@]+/[^/@]+)(?:@([^/]+))?(/.*)?", rest)):
        from shardline.storage.hub import HubStore

        store = HubStore(parts[1], "", headers, patience, parts[2] and unquote(parts[2]))
        return Address(store, (parts[3] or "").rstrip("/") or "/")
    forms = "s3://bucket/, gs://bucket/, az://container/, https://host/, hf://datasets/owner/name/ or pipe:command"
    raise SourceError(f"this {scheme}:// location is not understood", f"Give a path, or one of {forms}.")
