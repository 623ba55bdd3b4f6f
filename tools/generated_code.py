"""Write the CUDA, LLVM and WGSL for every op, the examples and random kernels. It needs no GPU.

A change that should leave generated code alone can show that it does:

    python tools/generated_code.py /tmp/before
    python tools/generated_code.py /tmp/after    # with the change
    diff -r /tmp/before /tmp/after
"""

import argparse
import contextlib
import hashlib
import io
import os
import re
import runpy
from functools import partial
from pathlib import Path
from random import Random
from types import SimpleNamespace
from unittest import mock

import numpy as np
from rich.console import Console
from rich.progress import track

import lanewise as lw
from lanewise.analysis.facts import Facts
from lanewise.backends import cpu, cuda, webgpu
from lanewise.backends.cpu import codegen
from lanewise.backends.cpu.target import NAMED
from lanewise.backends.interface import Traits
from lanewise.backends.webgpu.target import STANDARD
from lanewise.graph.functions.fuse import Fused
from lanewise.ir import limits
from lanewise.runtime import backends
from lanewise.testing import fuzz
from lanewise.testing.differences import Difference
from lanewise.validate import check

EXAMPLES = Path(__file__).parents[1] / "examples"
SKIPPED_EXAMPLES = ("export_to_c", "llm", "out_of_core", "search")
"""The first must match the bits of code for the real host. The others only call ops, and need a model or files."""
PROCESSOR = NAMED["x86-64-v4"]
SOURCE_LINE = re.compile(r"^\s*(?://|;) .*\.py:\d+:.*\n", re.MULTILINE)
"""A comment that names a line of Python. It changes when code merely moves."""


class Recorder:
    """Stands in for a backend: the library shapes its kernels for these traits, and the host runs them."""

    memory = "cpu"

    def __init__(self, name, suffix, traits, emit):
        self.name, self.suffix, self._traits, self._emit = name, suffix, traits, emit
        self.texts, self.runs = [], True

    def traits(self, device):
        return self._traits

    def record(self, program, facts):
        try:
            self.texts.append(SOURCE_LINE.sub("", self._emit(program, facts)))
        except lw.BackendError as error:
            self.texts.append(f"{program.program.name} is refused: {re.sub(r'[.]py:[0-9]+', '.py', str(error))}\n")

    def compile(self, program, facts, device):
        self.record(program, facts)
        # A bare `launch` cannot be replayed, so no call goes round this backend.
        return SimpleNamespace(launch=cpu.open().compile(program, facts, device).launch if self.runs else _nothing)


def _nothing(*args):
    pass


def recorders():
    """Of fixed machines, so that the text is the same on any host."""
    server = Traits(True, 0, units=8, shared_bytes=limits.SHARED_BYTES, register_bytes=PROCESSOR.register_bytes)
    h100 = Traits(False, 16, units=132, shared_bytes=227 << 10)
    return [
        Recorder("cpu", "ll", server, lambda program, facts: codegen.generate(program, facts, PROCESSOR)[0]),
        Recorder("cuda", "cu", h100, cuda.emit),
        Recorder("webgpu", "wgsl", STANDARD.traits, webgpu.emit),
    ]


def run_op(entry, inputs, recorder):
    """A fused op need not run to show its kernels. Any other may choose them by what the earlier ones gave."""
    recorder.runs = not isinstance(entry.function, Fused)
    drawn = list(entry.inputs(np.random.default_rng(0))) if entry.inputs and inputs else []
    for case in (*entry.cases, *Random(0).sample(drawn, min(inputs, len(drawn)))):
        try:
            entry.function(*case.args, **case.kwargs, backend=recorder.name)
        except (lw.ArgumentError, lw.BackendError) as error:
            recorder.texts.append(f"A call is refused: {error}\n")


def run_example(path, recorder):
    recorder.runs = True
    with mock.patch.dict(os.environ, LANEWISE_BACKEND=recorder.name), contextlib.redirect_stdout(io.StringIO()):
        runpy.run_path(str(path))["main"]()


def run_fuzzed(seed, recorder):
    dialect = fuzz.Dialect(frozenset(Difference if recorder.name == "webgpu" else ()))
    program = fuzz.build(fuzz.Recipe.draw(Random(seed), 16), dialect).program
    recorder.record(check(program), Facts.typical(program))


def corpus(inputs, fuzzed):
    """By name, functions that give a recorder some programs."""
    jobs = {f"example.{path.stem}": partial(run_example, path) for path in sorted(EXAMPLES.glob("*.py"))}
    for name in SKIPPED_EXAMPLES:
        del jobs[f"example.{name}"]
    # Fused ops come last, since a kernel that was only recorded is remembered as doing nothing.
    entries = sorted(lw.registry.values(), key=lambda entry: isinstance(entry.function, Fused))
    jobs |= {entry.id: partial(run_op, entry, inputs) for entry in entries}
    return jobs | {f"fuzzed.{seed}": partial(run_fuzzed, seed) for seed in range(fuzzed)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="a new or empty folder, for a file for each item and language")
    parser.add_argument("--only", default="", type=re.compile, metavar="REGEX", help="the items to take, by name")
    parser.add_argument("--inputs", type=int, default=4, help="how many drawn cases an op runs, beside known answers")
    parser.add_argument("--fuzzed", type=int, default=30, help="how many random kernels")
    arguments = parser.parse_args()
    folder = arguments.folder
    if min(arguments.inputs, arguments.fuzzed) < 0:
        parser.error("--inputs and --fuzzed cannot be negative")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        parser.error(f"{folder} is not an empty folder")
    jobs = corpus(arguments.inputs, arguments.fuzzed)
    jobs = {name: job for name, job in jobs.items() if arguments.only.search(name)}
    if not jobs:
        parser.error(f"no op, example or random kernel matches {arguments.only.pattern!r}")
    folder.mkdir(parents=True, exist_ok=True)
    stand_ins, digest, count = {each.name: each for each in recorders()}, hashlib.sha256(), 0
    console = Console(stderr=True)
    with mock.patch.dict(backends._opened, stand_ins), np.errstate(all="ignore"):
        for name, job in track(jobs.items(), "Generating", console=console, disable=not console.is_terminal):
            for recorder in stand_ins.values():
                recorder.texts = []
                job(recorder)
                text = "\n".join(recorder.texts).encode()
                (folder / f"{name}.{recorder.suffix}").write_bytes(text)
                digest.update(text)
                count += len(recorder.texts)
    print(f"{count:,} texts of {len(jobs)} items are in {folder}. Their digest is {digest.hexdigest()[:16]}.")


if __name__ == "__main__":
    main()
