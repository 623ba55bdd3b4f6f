"""The texts that a function's file has had, and which of them its code came from.

Python keeps no source, and reads the file again when asked. So a text counts only if it compiles to the same code.
"""

from __future__ import annotations
import __future__

import ast
import functools
import linecache
import os
import struct
import sys
import time
from collections.abc import Hashable, Iterator
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from types import CodeType, FunctionType
from typing import Any

from lanewise import parsing

_STARTED = time.time_ns()


class Version:
    def __init__(self, lines: list[str], is_trusted: bool = False, is_edited: bool = False) -> None:
        self.lines, self._is_trusted = lines, is_trusted
        self.is_edited = is_edited
        """Whether the file is known to be newer than its module."""
        self._compiled: dict[tuple[int, bool], dict[int, list[CodeType]]] = {}

    def gave(self, code: CodeType) -> bool:
        """Whether this text, or each statement of it as a notebook runs them, compiles to `code`."""
        flags = code.co_flags & __future__.annotations.compiler_flag
        return self._is_trusted or any(
            _essence(each) == _essence(code)
            for in_pieces in (False, True)
            for each in self._by_line(flags, in_pieces).get(code.co_firstlineno, ())
        )

    def _by_line(self, flags: int, in_pieces: bool) -> dict[int, list[CodeType]]:
        if (flags, in_pieces) not in self._compiled:
            found: dict[int, list[CodeType]] = {}
            with suppress(SyntaxError, ValueError):
                text = "".join(self.lines)
                pieces: Any = [ast.Module([each], []) for each in parsing.parse(text).body] if in_pieces else [text]
                for piece in pieces:
                    module = compile(piece, "", "exec", flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
                    for code in nested_in(module):
                        found.setdefault(code.co_firstlineno, []).append(code)
            self._compiled[flags, in_pieces] = found
        return self._compiled[flags, in_pieces]


def nested_in(code: CodeType) -> Iterator[CodeType]:
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield each
            yield from nested_in(each)


def identity_of(code: CodeType) -> Hashable:
    """Equal in any process for code that came from the same text, at the same place in its file."""
    return code.co_firstlineno, code.co_linetable, _essence(code)


def _essence(value: Any) -> object:
    """Equal for the same code. Python's own `==` fails on a constant that is NaN."""
    if isinstance(value, CodeType):
        names = value.co_name, value.co_names, value.co_varnames, value.co_freevars, value.co_cellvars
        columns = tuple(value.co_positions()) if value.co_name == "<lambda>" else ()  # A line may have several.
        return names, columns, value.co_code, _essence(value.co_consts)
    if isinstance(value, tuple):
        return tuple(map(_essence, value))
    return type(value), repr(value) if isinstance(value, float | complex) else value


_FIRST_SEEN: dict[str, tuple[object, Version]] = {}
"""For a module's file, what stands for its latest import, and the text when that first defined a function."""


def versions_of(function: FunctionType) -> list[Version]:
    """The texts that `function` may have come from, the likeliest first."""
    file, names = function.__code__.co_filename, function.__globals__
    load = (names.get("__spec__") or names.get("__loader__")) if names.get("__file__") == file else None
    known, first = _FIRST_SEEN.get(file, (None, None))
    if first is not None and known is load and _is_ours(names):
        return [first]
    lines = _read(file, names)
    if load is None:
        return [Version(lines)]
    if first is None or known is not load:
        _FIRST_SEEN[file] = load, (first := _dated(lines, file, names))
    if first.lines == lines:
        return [first]
    # A reloader may have given the module new code without importing it again, so neither text is trusted.
    return [Version(first.lines, is_edited=first.is_edited), Version(lines, is_edited=True)]


def main_script() -> list[Version]:
    """A pickle may leave out its functions' file, but a worker on the same machine has run that very script."""
    file = getattr(sys.modules.get("__main__"), "__file__", None)
    return [_script(file)] if isinstance(file, str) else []


@functools.cache
def _script(file: str) -> Version:
    return Version(_read(file, {}), is_edited=True)


def _is_ours(names: dict[str, Any]) -> bool:
    return str(names.get("__name__")).startswith("lanewise.")


def _read(file: str, names: dict[str, Any]) -> list[str]:
    # `checkcache` would miss an edit that keeps the size and the time. An entry without a time is a notebook's.
    entry: Any = linecache.cache.get(file, ())
    if len(entry) > 1 and entry[1] is not None and os.path.isfile(file):
        linecache.cache.pop(file, None)
    return linecache.getlines(file, names)


def _dated(lines: list[str], file: str, names: dict[str, Any]) -> Version:
    """The times of a module's file and of its bytecode often settle the matter."""
    if _is_ours(names):
        return Version(lines, is_trusted=bool(lines))
    try:
        status = os.stat(file)
    except OSError:
        return Version(lines)
    is_old = (status.st_mtime_ns if os.name == "nt" else status.st_ctime_ns) < _STARTED
    if type(names.get("__loader__")) is not SourceFileLoader:  # An import hook, such as pytest's, may rewrite code.
        return Version(lines, is_trusted=is_old)
    try:
        with open(names["__spec__"].cached, "rb") as bytecode:
            header, written = bytecode.read(16), os.fstat(bytecode.fileno()).st_mtime_ns
    except (AttributeError, KeyError, OSError, TypeError):
        return Version(lines)
    # A .pyc file holds its source's size and time, in whole seconds, unless its flags say that it holds a hash.
    stamp = struct.pack("<III", 0, int(status.st_mtime) % 2**32, status.st_size % 2**32)
    is_current = header[4:] == stamp and written >= min(status.st_mtime_ns, status.st_ctime_ns)
    is_kept_current = header[4:8] == bytes(4) and not sys.dont_write_bytecode
    return Version(lines, is_old and is_current, is_edited=is_kept_current and not is_old and not is_current)


def _remember_script() -> None:
    """A script may run for hours before it defines a kernel, and it has no .pyc file."""
    names = getattr(sys.modules.get("__main__"), "__dict__", {})
    if type(loader := names.get("__loader__")) is SourceFileLoader and names.get("__spec__") is None:
        _FIRST_SEEN[loader.path] = loader, Version(_read(loader.path, names))


_remember_script()
