"""The one reader of the environment. Each function reads it anew, so a change takes effect at once."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from lanewise.errors import ArgumentError
from lanewise.private_apis import environment_reader

MAX_THREADS = 1024
CACHE_BYTES = 128 << 20

_dumping = ContextVar("dumping", default=False)


def backend() -> str | None:
    """LANEWISE_BACKEND: the backend for calls on host arrays that name none."""
    return os.environ.get("LANEWISE_BACKEND") or None


backend_token = environment_reader("LANEWISE_BACKEND")
"""Gives something that changes whenever `backend()` does."""


def cores() -> int:
    """How many this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def threads() -> int:
    """LANEWISE_THREADS: the CPU backend's thread count. By default, the cores that this process may use."""
    text = os.environ.get("LANEWISE_THREADS", "").strip()
    if not text:
        return cores()
    if not text.isdecimal() or not 1 <= int(text) <= MAX_THREADS:
        raise ArgumentError(
            f"LANEWISE_THREADS is {text!r}, which is not a number from 1 to {MAX_THREADS}.",
            "set it to a thread count such as 4, or unset it to use every core.",
        )
    return int(text)


def cpu_target() -> str | None:
    """LANEWISE_CPU: an LLVM processor name, such as x86-64-v3, to compile for in place of the host's."""
    return os.environ.get("LANEWISE_CPU") or None


def gpu_target() -> int | None:
    """LANEWISE_GPU: an architecture, such as sm_86, whose code to generate in place of that of the GPU at hand."""
    text = os.environ.get("LANEWISE_GPU", "").strip()
    if text and not re.fullmatch(r"sm_[0-9]{2,3}", text):
        raise ArgumentError(f"LANEWISE_GPU is {text!r}.", "set it to an architecture such as sm_86, or unset it.")
    return int(text[3:]) if text else None


def webgpu_baseline() -> bool:
    """LANEWISE_WEBGPU=baseline: open the adapter with WebGPU's default limits and no optional feature."""
    text = os.environ.get("LANEWISE_WEBGPU", "").strip()
    if text not in ("", "baseline"):
        raise ArgumentError(
            f"LANEWISE_WEBGPU is {text!r}.", "set it to baseline, or unset it to use all of the adapter."
        )
    return bool(text)


def cache_folder() -> str | None:
    """LANEWISE_CACHE_DIR: the disk cache's folder. By default the platform's, and None if that cannot be found."""
    if named := os.environ.get("LANEWISE_CACHE_DIR"):
        return os.path.expanduser(named)
    try:
        import platformdirs

        folder: str = platformdirs.user_cache_dir("lanewise", appauthor=False)
    except (ImportError, OSError, RuntimeError):
        return None
    return folder if os.path.isabs(folder) else None  # It is relative for a user with no home.


def cache_bytes() -> int:
    """LANEWISE_CACHE_SIZE: the most that the disk cache holds. 0 turns it off."""
    text = os.environ.get("LANEWISE_CACHE_SIZE", "").strip()
    if not text:
        return CACHE_BYTES
    if not (match := re.fullmatch(r"([0-9]{1,18}) ?(?:([KMG])I?)?B?", text.upper())):
        raise ArgumentError(
            f"LANEWISE_CACHE_SIZE is {text!r}, which is not a size.",
            "set it to one such as 500M or 2G, or to 0 to turn the disk cache off.",
        )
    return int(match[1]) << {None: 0, "K": 10, "M": 20, "G": 30}[match[2]]


def dump() -> bool:
    """LANEWISE_DUMP: whether to print the IR after each pass to standard error."""
    text = os.environ.get("LANEWISE_DUMP", "").strip()
    if text.lower() not in ("", "0", "false", "no", "off", "1", "true", "yes", "on"):
        raise ArgumentError(f"LANEWISE_DUMP is {text!r}.", "set it to 1 to see the IR after each pass, or unset it.")
    return _dumping.get() or text.lower() in ("1", "true", "yes", "on")


@contextmanager
def dumping(on: bool) -> Iterator[None]:
    """With `on`, act in this block as if LANEWISE_DUMP were set."""
    token = _dumping.set(on)
    try:
        yield
    finally:
        _dumping.reset(token)
