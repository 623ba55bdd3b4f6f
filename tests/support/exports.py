"""Calling exports from C programs that gcc builds, with no Python in the process."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import lanewise as lw

needs_gcc = pytest.mark.skipif(not shutil.which("gcc") or sys.platform != "linux", reason="needs gcc, on Linux")
OK, OUT_OF_BOUNDS, OUT_OF_MEMORY, UNSUPPORTED, INVALID, OVERLAP, ARITHMETIC, RAISED, DRIVER, CAPTURING = range(10)
HERE = Path(__file__).parent


def build(folder, source, *exports, compiler="gcc", flags=()):
    """A program from C text, which may use the headers of these exports, and `support.h`."""
    main, program = folder / ("main.c" if compiler == "gcc" else "main.cpp"), folder / "program"
    main.write_text(
        "".join(f'#include "{each}"\n' for each in (HERE / "support.h", *(x.header for x in exports))) + source
    )
    command = [compiler, "-Wall", "-Wextra", "-Werror", main, *(x.object for x in exports), "-lm", "-pthread", *flags]
    done = subprocess.run([*command, "-o", program], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return program


def run(program, given=b"", **settings):
    done = subprocess.run([program], input=given, capture_output=True, env=os.environ | settings, timeout=50)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


def literal(number):
    if isinstance(number, complex):
        return f"{literal(number.real)}, {literal(number.imag)}"
    return float(number).hex() if isinstance(number, float | np.floating) else f"{int(number)}{'u' * (number >= 2**63)}"


def call(made, *args, gpu=False, shift=0):
    """The status, and each array as the call leaves it. An array that comes twice is one pointer."""
    arrays = list({id(x): x for x in args if isinstance(x, np.ndarray)}.values())
    places = {id(x): f"a{k}" for k, x in enumerate(arrays)}
    words = [places.get(id(x)) or literal(x) for x in args] + ["stream"] * gpu
    lines = [
        "void *stream = start_gpu();" if gpu else "",
        *(f"void *a{k} = receive({x.nbytes}, {shift});" for k, x in enumerate(arrays)),
        f"int status = {made.name}({', '.join(words)});",
        "fwrite(&status, 4, 1, stdout);",
        *(f"deliver(a{k}, {x.nbytes});" for k, x in enumerate(arrays)),
    ]
    program = build(made.object.parent, "int main(void) {\n" + "\n".join(lines) + "\n}", made)
    output, found = run(program, b"".join(x.tobytes() for x in arrays)), {}
    at = 4
    for x in arrays:
        found[id(x)], at = np.frombuffer(output[at : at + x.nbytes], x.dtype).reshape(x.shape), at + x.nbytes
    return int.from_bytes(output[:4], "little"), [found[id(x)] for x in args if isinstance(x, np.ndarray)]


def flat(tree):
    if isinstance(tree, tuple | list | dict):
        return [x for each in (tree.values() if isinstance(tree, dict) else tree) for x in flat(each)]
    return [] if tree is None else [tree]


def copied(args):
    return [x.copy() if isinstance(x, np.ndarray) else x for x in args]


def assert_same_bits(folder, function, *args, backend="cpu", shift=0, **options):
    """The export gives and writes what the call in Python does. It returns the results."""
    made = lw.export(function, *args, path=folder, backend=backend, **options)
    after = copied(args)
    results = [np.array(x, order="C") for x in flat(function(*after, backend=backend))]
    fixed = re.findall(r"(\w+)=", made.header.read_text().partition("/*\n")[2].partition("\n *\n")[0])
    names = list(function._bind.names)
    passed = [x for name, each in zip(names, args, strict=False) if name not in fixed for x in flat(each)]
    status, found = call(made, *passed, *map(np.zeros_like, results), gpu=backend == "cuda", shift=shift)
    assert status == OK
    expected = [x for x in flat(after) if isinstance(x, np.ndarray)] + results
    assert [x.tobytes() for x in found] == [x.tobytes() for x in expected]
    return found[len(found) - len(results) :]
