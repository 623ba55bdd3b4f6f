"""Kernels from text, for tests that generate them or whose source must be wrong."""

import itertools
import linecache
import math
import textwrap

import numpy as np

import lanewise as lw

_numbers = itertools.count()


def define(source, file=None, **names):
    """Run `source` as a notebook runs a cell, and return its namespace."""
    text = textwrap.dedent(source).lstrip("\n")
    file = file or f"<cell {next(_numbers)}>"
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
    namespace = {"__name__": "cell", "lw": lw, "np": np, "math": math, **names}
    exec(compile(text, file, "exec"), namespace)
    return namespace


def formula(expression, *parameters):
    """An elementwise function that returns `expression`."""
    return define(f"@lw.elementwise\ndef f({', '.join(parameters)}):\n    return {expression}\n")["f"]
