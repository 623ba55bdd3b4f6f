"""Arrays in .npy files: read without pickle, and replaced whole or not at all."""

from __future__ import annotations

import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise.errors import ArgumentError
from lanewise.ir.types import DType, bf16


def read_array(path: Path, dtype: DType) -> NDArray[Any]:
    """The file's array, in the machine's byte order. `dtype` is needed for bf16, which .npy cannot name."""
    try:
        with path.open("rb") as stream:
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
    if dtype is bf16 and array.dtype == np.dtype("V2"):
        return array.view(bf16.numpy)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


@contextmanager
def saving(arrays: Mapping[Path, NDArray[Any]]) -> Iterator[None]:
    """Save the arrays once the block has succeeded.

    A place that cannot be written is refused before the block, and no file is replaced until all are written.
    """
    drafts: dict[Path, Path] = {}
    try:
        for path in arrays:
            with _writing(path):
                drafts[path] = _draft(path)
        yield
        for path, array in arrays.items():
            with _writing(path), drafts[path].open("wb") as stream:
                np.lib.format.write_array(stream, array, allow_pickle=False)
                stream.flush()
                os.fsync(stream.fileno())
        for path, draft in drafts.items():
            with _writing(path):
                draft.replace(path)
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)


def _draft(path: Path) -> Path:
    """An empty file beside `path`, with the permissions that the result should have."""
    exists = path.exists()
    if exists and not (path.is_file() and os.access(path, os.W_OK)):
        raise PermissionError("it is read-only, or not a plain file")
    draft = path.with_name(f".lanewise-{secrets.token_hex(8)}.tmp")
    draft.touch(exist_ok=False)
    if exists:
        shutil.copymode(path, draft)
    return draft


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ArgumentError(
            f"{path} cannot be written: {error.strerror or error}.", "choose another place with --save NAME=FILE.npy."
        ) from None
