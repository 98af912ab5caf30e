"""An Airflow XCom backend that keeps small values in the database and moves large ones to object storage."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "OffloadXCom": "backend",
    "Reference": "switch_back",
    "Inline": "switch_back",
    "fetch": "lookup",
    "offload": "offloading",
    "lazy": "stored_table",
    "StoredTable": "stored_table",
    "Codec": "codecs.contract",
    "OffloadError": "errors",
    "ClassNotAllowedError": "errors",
    "DamagedDataError": "errors",
    "DatabaseError": "errors",
    "InvalidRowError": "errors",
    "MissingDependencyError": "errors",
    "MissingObjectError": "errors",
    "SettingsError": "errors",
    "StorageError": "errors",
    "UnknownVersionError": "errors",
    "UnsupportedValueError": "errors",
    "XComNotFoundError": "errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name == "OffloadXCom":
        # Loading Airflow's base class imports the configured backend, which must not find itself half imported.
        import_module(f"{__name__}.compat.rows").stock_backend()
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
