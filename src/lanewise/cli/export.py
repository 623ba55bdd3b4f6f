"""`lanewise export`."""

from __future__ import annotations

import ast
import importlib
import os
import re
import runpy
import sys
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from numpy.lib.stride_tricks import as_strided

import lanewise as lw
from lanewise.cli.programs import read_program
from lanewise.errors import ArgumentError
from lanewise.ir import Buffer, Program
from lanewise.ir.types import ALL_BY_NAME

_TYPED = re.compile(r"([a-z][a-z0-9]*)(?:\[([0-9, ]*)\]|\((.*)\))")
_EXAMPLES = "write an array as f32[64,1000] or FILE.npy, a number as 0.5 or u32(7), and text in quotes."


def export(
    function: Annotated[
        str, typer.Argument(metavar="FUNCTION", help="FILE.py:NAME, MODULE:NAME, an op's name, or a file of IR text.")
    ],
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[[NAME=]EXAMPLE]...", help="Such as 'f32[64,1000]', x.npy, 0.5 or axis=1. IR text needs none."
        ),
    ] = None,
    path: Annotated[
        str, typer.Option("--path", "--output", "-o", metavar="PATH", help="A folder, or FOLDER/NAME.")
    ] = ".",
    backend: Annotated[str, typer.Option(metavar="NAME", help="cpu or cuda.")] = "cpu",
    processor: Annotated[
        str | None, typer.Option(metavar="NAME", help="Such as x86-64-v3 or sm_90. The default is this machine's.")
    ] = None,
) -> None:
    """Write a function or a kernel as an object file and a C header, which need no Python."""
    found, args, kwargs = _found(function), list[Any](), dict[str, Any]()
    for word in arguments or ():
        name, _, text = word.partition("=")
        if re.match("--|-[a-zA-Z]", word):
            raise ArgumentError(f"There is no option {name}.", "use --path, --backend or --processor.")
        if not (name.isidentifier() and text):
            args.append(_example(word))
        elif name in kwargs or name in ("path", "backend", "processor"):
            raise ArgumentError(f"`{name}` is given twice, or is an option.", "give it once, and an option with --.")
        else:
            kwargs[name] = _example(text)
    if isinstance(found, Program) and not args:
        for param in (each for each in found.params if each.name not in kwargs):
            dtype = param.dtype.concrete
            kwargs[param.name] = np.zeros([16] * param.ndim, dtype.numpy) if isinstance(param, Buffer) else dtype(1)
    made = lw.export(found, *args, path=path, backend=backend, processor=processor, **kwargs)
    print(f"{made.name}: wrote {made.object} and {made.header}")


def _found(word: str) -> Any:
    place, _, name = word.rpartition(":")
    if not place or os.path.exists(word):
        if word.endswith(".py"):
            raise ArgumentError(f"{word} names no function.", f"write {word}:NAME.")
        return getattr(lw.ops, word) if word in lw.ops.__all__ and not os.path.exists(word) else read_program(word)
    is_file = place.endswith(".py")
    sys.path.insert(0, str(Path(place).resolve().parent) if is_file else os.getcwd())
    try:
        names = runpy.run_path(place) if is_file else vars(importlib.import_module(place))
        found = names[name] if name in names or is_file else getattr(sys.modules[place], name)
    except (OSError, ImportError, SyntaxError) as error:
        raise ArgumentError(f"{place} cannot be loaded: {error}.", "name a Python file, or a module.") from None
    except (KeyError, AttributeError) as error:
        if name not in str(error):
            raise
        raise ArgumentError(f"{place} has no `{name}`.", "name a kernel or a function at its top level.") from None
    return found


def _example(text: str) -> Any:
    try:
        if text.endswith(".npy"):
            return np.load(text, mmap_mode="r")
        if text in ALL_BY_NAME:
            return ALL_BY_NAME[text]
        if not (typed := _TYPED.fullmatch(text)):
            return ast.literal_eval(text)
        dtype = ALL_BY_NAME[typed[1]].concrete
        if typed[3] is not None:
            return dtype(ast.literal_eval(typed[3]))
        shape = [int(each) for each in typed[2].split(",") if each.strip()]
        # Its elements are never touched, and this machine need not have room for them.
        return as_strided(np.zeros(1, dtype.numpy), shape, [0] * len(shape))
    except OSError as error:
        raise ArgumentError(f"{text} cannot be read: {error.strerror}.", _EXAMPLES) from None
    except (KeyError, ValueError, TypeError, SyntaxError, EOFError, OverflowError, MemoryError):
        raise ArgumentError(f"{text!r} is not an example of an argument.", _EXAMPLES) from None
