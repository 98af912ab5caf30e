"""Writing a file so that it is whole and on disk, or absent."""

from __future__ import annotations

import ctypes
import os
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress

from airflow_xcom_offload.stores.base import Buffer
from airflow_xcom_offload.stores.local_folders import FolderChain, share_with_group

_FILE_MODE = 0o660
_CREATE_TRIES = 20
_WRITE_BACK_EVERY = 4 << 20
_SYNC_FILE_RANGE_WRITE = 2


def write_file(root: str, folders: Sequence[str], name: str, pieces: Iterable[Buffer]) -> None:
    """Write ``<name>.tmp``, and rename it once it is on disk. If anything fails, leave nothing."""
    current_name = f"{name}.tmp"
    chain, fd = _create_patiently(root, folders, current_name)
    with closing(chain):
        try:
            with open(fd, "wb") as file:
                share_with_group(fd, chain.fd, _FILE_MODE)
                waiting = 0
                for piece in pieces:
                    if (waiting := waiting + file.write(piece)) >= _WRITE_BACK_EVERY:
                        _start_write_back(fd)
                        waiting = 0
                file.flush()
                os.fsync(fd)
            os.rename(current_name, name, src_dir_fd=chain.fd, dst_dir_fd=chain.fd)
            current_name = name
            chain.sync()
        except BaseException:
            with suppress(OSError):
                os.unlink(current_name, dir_fd=chain.fd)
            chain.remove_if_empty()
            raise


def _create_patiently(root: str, folders: Sequence[str], name: str) -> tuple[FolderChain, int]:
    # Clean-up may remove an empty folder under us, and another user's new folder is not shared at once.
    for attempt in range(_CREATE_TRIES):
        with suppress(FileNotFoundError, PermissionError):
            return _create(root, folders, name)
        time.sleep(0.001 * attempt)
    return _create(root, folders, name)


def _create(root: str, folders: Sequence[str], name: str) -> tuple[FolderChain, int]:
    chain = FolderChain(root, folders, create=True)
    try:
        return chain, os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, _FILE_MODE, dir_fd=chain.fd)
    except BaseException:
        chain.close()
        raise


def _start_write_back(fd: int) -> None:
    """Let the disk work while the rest is encoded, so that fsync has little left to wait for."""
    if sys.platform == "linux":
        whole_file = (ctypes.c_int64(0), ctypes.c_int64(0))
        ctypes.CDLL(None).sync_file_range(fd, *whole_file, _SYNC_FILE_RANGE_WRITE)
