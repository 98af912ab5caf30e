"""Bytes to objects and back. Nothing here knows about values."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from importlib import import_module
from typing import Any

from airflow_xcom_offload.stores.base import Store
from airflow_xcom_offload.stores.location import ALIASES, Location, scheme_of

#: The class for each scheme, as ``module.Class`` in this package.
_STORES = {
    "file": "local.LocalStore",
    "s3": "s3.S3Store",
    "gs": "gcs.GcsStore",
    "abfs": "azure.AzureStore",
}
_ANY_OTHER = "filesystem.FilesystemStore"

_opened: dict[tuple[int, Location, str], Store] = {}


def open_store(location: Location, options: Mapping[str, Any]) -> Store:
    """Return this process's store for a location. ``options`` is the whole of ``storage_options``."""
    identity = (os.getpid(), location, json.dumps(dict(options), sort_keys=True))
    if (store := _opened.get(identity)) and not store.stale:
        return store
    # No lock: opening may look up a connection through an event loop whose own thread is about to come here.
    module, _, name = _STORES.get(location.scheme, _ANY_OTHER).partition(".")
    store_class = getattr(import_module(f"{__name__}.{module}"), name)
    opened: Store = store_class(location, _options_for(location.scheme, options))
    _opened[identity] = opened
    return opened


def _options_for(scheme: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the top-level options, and over them those in this scheme's section, as in ``{"s3": {…}}``."""
    shared: dict[str, Any] = {}
    own: dict[str, Any] = {}
    for name, value in options.items():
        if not (isinstance(value, dict) and _is_scheme(scheme_of(name))):
            shared[name] = value
        elif scheme_of(name) == scheme:
            own.update(value)
    return shared | own


def _is_scheme(name: str) -> bool:
    if name in ALIASES.values():
        return True
    from fsspec import available_protocols, registry

    return name in registry or name in available_protocols()
