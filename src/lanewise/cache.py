"""The disk cache: a folder with a file for each entry. No fault of the folder's or of an entry's is an error.

A file is a checksum of its key and of the rest, a line with a Python literal, and then any bytes. It gets its name
only once it is whole, so processes share the folder without locks.
"""

from __future__ import annotations

import os
import re
import stat
import sys
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from lanewise import options, parsing

try:
    from _blake2 import blake2b  # What hashlib gives, without the milliseconds that loading OpenSSL takes.
except ImportError:
    from hashlib import blake2b

_DIGEST_BYTES = 32
_OUR_FILES = r"[0-9a-f]{64}\.lanewise(\.[0-9a-f]{16})?"
"""Entries, and what a writer that was killed leaves behind."""
_DISK_BLOCK = 4096
_ABOVE_THE_COMPILER = {"cli", "testing", "ops", "graph", "templates", "runtime", "__pycache__"}
"""These shape code only through the programs that they write, which are in the key themselves."""
# Without O_NONBLOCK, opening a named pipe would wait for ever.
_OPEN_FLAGS = sum(getattr(os, name, 0) for name in ("O_BINARY", "O_NOFOLLOW", "O_NONBLOCK"))
_Stamp = tuple[int, int, int]


class Entry(NamedTuple):
    details: Any
    """Anything whose `repr` is a literal."""
    data: bytes = b""


class File(NamedTuple):
    last_used: int
    size: int
    """In whole disk blocks, as bytes."""
    path: str


def _stamp(status: os.stat_result) -> _Stamp:
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _stamps(folder: str) -> dict[str, _Stamp]:
    stamps = {}
    with os.scandir(folder) as items:
        for item in items:
            if item.name.endswith((".py", ".pyc")):
                stamps[item.path] = _stamp(item.stat())
            elif item.name not in _ABOVE_THE_COMPILER and item.is_dir():
                stamps |= _stamps(item.path)
    return stamps


# Taken on import: a later edit must not lend its stamp to code from the compiler that is in memory.
_unchecked: dict[str, _Stamp] = {}
"""The compiler's files, until each is known to have been imported as it was stamped."""
with suppress(OSError):
    _unchecked = _stamps(os.path.dirname(__file__))
_COMPILER = blake2b(ascii(sorted(_unchecked.items())).encode()).digest() if _unchecked else None
"""What changes with the compiler's source. None if that is not in plain files."""
_room: dict[tuple[str, int], int] = {}
"""For a folder and limit, how much this process may write before it measures the folder again."""


def _is_compiler_as_stamped() -> bool:
    """Its modules are imported late, so one may have been edited by then. Once imported, a file can change freely."""
    for name, module in sys.modules.copy().items():
        path = getattr(module, "__file__", "") if name.startswith("lanewise.") else ""
        if stamp := _unchecked.get(path):
            if _stamp(os.stat(path)) != stamp:
                return False
            _unchecked.pop(path, None)
    return True


def key_of(*parts: object) -> str:
    """A key for these parts and this compiler. Their `repr` must be the same in every process, so no sets."""
    text = ascii((_COMPILER, sys.version, np.__version__, parts))
    return blake2b(text.encode(), digest_size=_DIGEST_BYTES).hexdigest()


def _distrust(status: os.stat_result) -> str | None:
    if not hasattr(os, "geteuid"):  # On Windows, a user's folders are private through their access lists.
        return None
    if status.st_uid != os.geteuid():
        return "another user owns it"
    return "other users can write to it" if status.st_mode & (stat.S_IWGRP | stat.S_IWOTH) else None


def why_unused(folder: str) -> str | None:
    """Why nothing is loaded from a folder or stored in it, if that is so."""
    if not options.cache_bytes():
        return "LANEWISE_CACHE_SIZE is 0"
    if _COMPILER is None:
        return "Lanewise is not installed as plain files"
    try:
        status = os.stat(folder)
    except FileNotFoundError:
        return None
    except OSError as error:
        return f"it cannot be reached ({error.strerror})"
    return _distrust(status) if stat.S_ISDIR(status.st_mode) else "it is not a folder"


def _path(key: str) -> str | None:
    folder = options.cache_folder()
    return None if folder is None or why_unused(folder) else os.path.join(folder, f"{key}.lanewise")


def _checksum(key: str, body: bytes) -> bytes:
    return blake2b(key.encode() + body, digest_size=_DIGEST_BYTES).digest()


def load(key: str) -> Entry | None:
    """The entry, if it is there, whole and the user's own."""
    if (path := _path(key)) is None:
        return None
    try:
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | _OPEN_FLAGS)) as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode) or _distrust(status) or status.st_size > options.cache_bytes():
                return None
            checksum, body = file.read(_DIGEST_BYTES), file.read()
    except OSError:
        return None
    if checksum != _checksum(key, body):
        return None
    with suppress(OSError):
        os.utime(path)
    details, _, data = body.partition(b"\n")
    return Entry(parsing.literal(details.decode()), data)


def store(key: str, entry: Entry) -> None:
    """Keep an entry, if that can be done."""
    body = ascii(entry.details).encode() + b"\n" + entry.data
    size = _on_disk(_DIGEST_BYTES + len(body))
    if (path := _path(key)) is None or size > options.cache_bytes():
        return
    folder, contents = os.path.dirname(path), _checksum(key, body) + body
    with suppress(OSError):
        if not _is_compiler_as_stamped():
            return
        os.makedirs(folder, 0o700, exist_ok=True)
        _make_room(folder, size)
        if not _write_unnamed(path, contents):
            _write_and_rename(path, contents)


def _write_unnamed(path: str, contents: bytes) -> bool:
    """Linux can name a file once it is whole, so that a writer who is killed leaves nothing. False if that failed."""
    if sys.platform != "linux":
        return False
    try:
        with open(os.open(os.path.dirname(path), os.O_TMPFILE | os.O_WRONLY, 0o600), "wb") as file:
            file.write(contents)
            file.flush()
            _remove(path)
            # Only with a descriptor, which an absolute path ignores, does Python ask to follow the link.
            with suppress(FileExistsError):
                os.link(f"/proc/self/fd/{file.fileno()}", path, src_dir_fd=file.fileno())
    except OSError:
        return False
    return True


def _write_and_rename(path: str, contents: bytes) -> None:
    unfinished = f"{path}.{os.urandom(8).hex()}"
    try:
        with open(unfinished, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(contents)
        os.replace(unfinished, path)
    finally:
        _remove(unfinished)


def _make_room(folder: str, size: int) -> None:
    limit = options.cache_bytes()
    room = _room.get((folder, limit), 0)
    if room < size:
        # Measuring a large folder takes longer than compiling, so room is made for many entries at once.
        room, found = max(limit // 16, size), sorted(files(folder))
        excess = sum(file.size for file in found) + room - limit
        for file in found:
            if excess > 0 and _remove(file.path):
                excess -= file.size
    _room[folder, limit] = room - size


def _on_disk(size: int) -> int:
    return -(-size // _DISK_BLOCK) * _DISK_BLOCK


def _remove(path: str) -> bool:
    """Whether the file is gone."""
    try:
        os.unlink(path)
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return True


def files(folder: str) -> list[File]:
    """The cache's own files. The folder may hold any others."""
    found, is_ours = [], re.compile(_OUR_FILES).fullmatch
    with suppress(OSError), os.scandir(folder) as items:
        for item in items:
            with suppress(OSError):
                if is_ours(item.name) and item.is_file(follow_symlinks=False):
                    status = item.stat()
                    found.append(File(status.st_mtime_ns, _on_disk(status.st_size), item.path))
    return found


def clear(folder: str) -> tuple[int, int]:
    """Delete the cache's own files. Gives how many are gone, and how many could not be deleted."""
    gone = [_remove(file.path) for file in files(folder)]
    return gone.count(True), gone.count(False)
