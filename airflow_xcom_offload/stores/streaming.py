"""An upload that sends from a thread of its own while the caller goes on encoding."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from queue import SimpleQueue

from airflow_xcom_offload.errors import StorageError
from airflow_xcom_offload.stores.base import Buffer, Upload

#: An object up to this size is sent in one request.
SINGLE_REQUEST_SIZE = 8 << 20
#: The sender is handed pieces of at most this size, once they add up to a batch.
_PIECE_SIZE, _BATCH_SIZE = 4 << 20, 2 << 20
#: Shorter writes are gathered by copying, so that a million of them are not a million buffers.
_SMALL_WRITE = 16 << 10


class StreamedUpload(Upload):
    """Calls ``put`` with a small object. For a larger one calls ``send``, which must clean up if its input raises."""

    def __init__(self, put: Callable[[Buffer], None], send: Callable[[Iterator[Buffer]], None]) -> None:
        self._put, self._send = put, send
        self._pieces: list[Buffer] = []
        self._size = 0
        #: Batches of pieces, and then True to commit or False to abort.
        self._batches: SimpleQueue[list[Buffer] | bool] = SimpleQueue()
        self._room = threading.Semaphore(1)
        self._sender: threading.Thread | None = None
        self._error: BaseException | None = None

    def write(self, data: Buffer) -> None:
        view = memoryview(data)
        for start in range(0, view.nbytes, _PIECE_SIZE):
            piece = view.cast("B")[start : start + _PIECE_SIZE]
            if len(piece) >= _SMALL_WRITE:
                self._pieces.append(piece)
            elif self._pieces and isinstance(gathered := self._pieces[-1], bytearray):
                gathered.extend(piece)
            else:
                self._pieces.append(bytearray(piece))
            self._size += len(piece)
            if self._size > (_BATCH_SIZE - 1 if self._sender else SINGLE_REQUEST_SIZE):
                self._hand_over()

    def commit(self) -> None:
        if not self._sender:
            self._put(self._pieces[0] if len(self._pieces) == 1 else b"".join(self._pieces))
            self._pieces = []
            return
        self._hand_over()
        self._batches.put(True)
        self._sender.join()
        if self._error:
            raise self._error

    def abort(self) -> None:
        self._pieces = []
        if self._sender:
            self._batches.put(False)
            # A sender stuck on a dead server must not hold up a task that is being stopped.
            self._sender.join(timeout=30)

    def _hand_over(self) -> None:
        if not self._sender:
            self._sender = threading.Thread(target=self._run, name="xcom-offload-upload", daemon=True)
            self._sender.start()
        if not self._error:
            self._room.acquire()
        if self._error:
            raise self._error
        self._batches.put(self._pieces)
        self._pieces, self._size = [], 0

    def _run(self) -> None:
        try:
            self._send(self._received())
        except BaseException as error:
            self._error = error
            self._room.release()

    def _received(self) -> Iterator[Buffer]:
        while isinstance(batch := self._batches.get(), list):
            self._room.release()
            batch.reverse()
            while batch:
                yield batch.pop()
        if not batch:
            raise StorageError("The upload was aborted.")
