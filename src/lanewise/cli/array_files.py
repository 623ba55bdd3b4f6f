"""Arrays in .npy files: read without pickle, and replaced whole or not at all."""

from __future__ import annotations

import io
import os
import re
import secrets
import shutil
import signal
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from lanewise.errors import ArgumentError
from lanewise.ir.types import ML_DTYPES, DType, f8e5m2

_ENDING = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP", "SIGINT", "SIGQUIT") if hasattr(signal, name)]
_E5M2_HEADER = re.compile(rb"\A(.{10,12}\{'descr': ')<f1", re.DOTALL)


def read_array(path: Path, dtype: DType) -> NDArray[Any]:
    """The file's array, in the machine's byte order. `dtype` is needed for the floats that .npy cannot name."""
    try:
        with path.open("rb") as file:
            # np.save calls this type "<f1", which NumPy cannot read back.
            stream = io.BytesIO(_E5M2_HEADER.sub(rb"\1|V1", file.read())) if dtype is f8e5m2 else file
            array: NDArray[Any] = np.lib.format.read_array(stream, allow_pickle=False)
            has_more = bool(stream.read(1))
    except OSError as error:
        raise ArgumentError(f"{path} cannot be read: {error.strerror or error}.", "name a .npy file.") from None
    except Exception as error:  # NumPy's parser of headers raises many kinds.
        raise ArgumentError(
            f"{path} is not a whole .npy file of numbers: {error}", "save one array of numbers with np.save."
        ) from None
    if has_more:
        raise ArgumentError(f"{path} has more data after its array.", "save each array to a file of its own.")
    if dtype in ML_DTYPES and array.dtype == np.dtype(f"V{dtype.itemsize}"):
        return array.view(dtype.numpy)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


@contextmanager
def saving(arrays: Mapping[Path, NDArray[Any]]) -> Iterator[None]:
    """Save the arrays once the block has succeeded.

    A place that cannot be written is refused before the block, and no file is replaced until all are written.
    """
    # No draft exists during the block: a signal's handler could not run until a kernel had ended.
    with _Drafts() as drafts:
        for path in arrays:
            drafts.add(path)
    yield
    with _Drafts() as drafts:
        for path, array in arrays.items():
            with _writing(path), drafts.add(path).open("wb") as stream:
                readable = array.view("V1") if f8e5m2 == array.dtype else array
                np.lib.format.write_array(stream, readable, allow_pickle=False)
                stream.flush()
                os.fsync(stream.fileno())
        drafts.publish()


class _Drafts:
    """Temporary files, which are deleted when the block ends, or when a signal ends the process."""

    def __init__(self) -> None:
        self._drafts: dict[Path, Path] = {}
        self._handlers: dict[int, Any] = {}
        self._is_publishing = False
        self._pending: int | None = None

    def __enter__(self) -> Self:
        for number in _ENDING if threading.current_thread() is threading.main_thread() else ():
            if (handler := signal.getsignal(number)) in (signal.SIG_DFL, signal.default_int_handler):
                self._handlers[number] = handler
                signal.signal(number, self._on_signal)
        return self

    def __exit__(self, *_: object) -> None:
        for draft in self._drafts.values():
            with suppress(OSError):
                draft.unlink()
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        pending, self._pending = self._pending, None
        if pending is not None:
            signal.raise_signal(pending)

    def _on_signal(self, number: int, _: object) -> None:
        self._pending = number
        if not self._is_publishing:
            self.__exit__()

    def add(self, path: Path) -> Path:
        """An empty file beside `path`, with the permissions that the result should have."""
        with _writing(path):
            exists = path.exists()
            if exists and not (path.is_file() and os.access(path, os.W_OK)):
                raise PermissionError("it is read-only, or not a plain file")
            draft = self._drafts[path] = path.with_name(f".lanewise-{secrets.token_hex(8)}.tmp")
            draft.touch(exist_ok=False)
            if exists:
                shutil.copymode(path, draft)
        return draft

    def publish(self) -> None:
        """A signal waits for this, so that the outputs are all old or all new."""
        self._is_publishing = True
        for path, draft in self._drafts.items():
            with _writing(path):
                draft.replace(path)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ArgumentError(
            f"{path} cannot be written: {error.strerror or error}.", "choose another place with --save NAME=FILE.npy."
        ) from None
