"""Objects on any other file system that fsspec knows: SFTP, HDFS, SMB and so on."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import datetime
from typing import Any

import fsspec

from airflow_xcom_offload.compat.connections import extra_of, get_connection, provider_filesystem, using_connection
from airflow_xcom_offload.errors import MissingDependencyError, SettingsError
from airflow_xcom_offload.stores.base import Buffer, Entry
from airflow_xcom_offload.stores.location import Location
from airflow_xcom_offload.stores.remote import RemoteStore


class FilesystemStore(RemoteStore):
    def __init__(self, location: Location, options: Mapping[str, Any]) -> None:
        with using_connection(location.conn_id):
            self._fs = _open_filesystem(location, options)
        super().__init__(location, self._fs._strip_protocol(location.url))
        # A synchronous file system is usually one connection, which threads cannot share.
        self._turn: AbstractContextManager[Any] = nullcontext() if self._fs.async_impl else threading.RLock()
        self.concurrency = self.concurrency if self._fs.async_impl else 1

    def _put(self, name: str, data: Buffer) -> None:
        self._send(name, iter([data]))

    def _send(self, name: str, pieces: Iterator[Buffer]) -> None:
        temporary, file = f"{name}.tmp", None
        try:
            with self._turn:
                # Libraries differ in what they raise when another writer was first. Any real fault shows in open.
                with suppress(Exception):
                    self._fs.makedirs(name.rpartition("/")[0], exist_ok=True)
                file = self._fs.open(temporary, "wb")
            for piece in pieces:
                with self._turn:
                    file.write(bytes(piece))
            with self._turn:
                file.close()
                self._rename(temporary, name)
        except Exception:
            if file is not None:
                with self._turn, suppress(Exception):
                    with suppress(Exception):
                        file.close()
                    self._fs.rm_file(temporary)
            raise

    def _rename(self, old: str, new: str) -> None:
        if type(self._fs).mv is fsspec.AbstractFileSystem.mv:  # That one would take [ and * for a pattern.
            self._fs.cp_file(old, new)
            self._fs.rm_file(old)
        else:
            self._fs.mv(old, new)

    def _read(self, name: str, start: int, end: int) -> Buffer:
        with self._turn:
            data: bytes = self._fs.cat_file(name, start=start, end=end)
        return data

    def _size(self, name: str) -> int:
        with self._turn:
            info = self._fs.info(name)
        if info["type"] != "file":
            raise FileNotFoundError(name)
        return int(info["size"])

    def _copy(self, source: str, target: str) -> None:
        self._copy_through_here(source.removeprefix(self._start), target.removeprefix(self._start))

    def _list(self, start: str) -> Iterator[Entry]:
        with self._turn:
            self._fs.invalidate_cache()
            # Unless told, fsspec takes a folder that it cannot read for an empty one.
            found = self._fs.find(start, detail=True, **({} if self._fs.async_impl else {"on_error": _unless_absent}))
        for name, info in found.items():
            if info["type"] == "file":
                yield Entry(name, info["size"], self._modified(name, info))

    def _modified(self, name: str, info: Mapping[str, Any]) -> float:
        moment = info.get("mtime") or info.get("LastModified") or info.get("last_modified")
        if not isinstance(moment, datetime | float | int):
            try:
                with self._turn:
                    moment = self._fs.modified(name)
            except (NotImplementedError, FileNotFoundError):
                return time.time()  # An object of unknown age is never old enough to be cleaned up.
        return float(moment.timestamp() if isinstance(moment, datetime) else moment)

    def _delete(self, name: str) -> None:
        with self._turn:
            try:
                self._fs.rm_file(name)
            except Exception:
                self._size(name)  # Not every library tells an absent file from a refusal.
                raise

    def _status(self, error: Exception) -> int | None:
        if isinstance(error, FileNotFoundError | IsADirectoryError):
            return 404
        return 403 if isinstance(error, PermissionError) else None

    def _bucket_is_missing(self, not_found: Exception) -> bool:
        return False


def _unless_absent(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError | NotADirectoryError):
        raise error


def _open_filesystem(location: Location, options: Mapping[str, Any]) -> Any:
    try:
        kind = fsspec.get_filesystem_class(location.scheme)
    except ImportError as error:
        raise MissingDependencyError(f"{location.url} needs a library that is not installed: {error}") from error
    except ValueError:
        raise SettingsError(
            f"No store is known for {location.scheme}://. Use s3://, gs://, abfs:// or a folder, "
            "or install the fsspec package for that scheme."
        ) from None
    arguments = kind._get_kwargs_from_urls(location.url)
    if location.conn_id:
        connection = get_connection(location.conn_id)
        if filesystem := provider_filesystem(location.scheme, location.conn_id, options):
            return filesystem
        login = {"username": connection.login, "password": connection.password}
        address = {"host": connection.host, "port": connection.port}
        arguments |= {name: value for name, value in (login | address).items() if value} | extra_of(connection)
    return kind(**{**arguments, **options, "skip_instance_cache": True})
