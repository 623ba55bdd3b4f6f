"""Compile the library for each NVIDIA architecture, and check that every kernel fits that GPU. It needs no GPU.

Each op gets its known answers and some drawn inputs. The `large.*` items add the sizes of real models, which choose
the largest tiles. It exits with 1 if a kernel is refused, does not compile or takes too much shared memory.

    python tools/compile_library.py --workers 16
    python tools/compile_library.py --only 'large.attention' --gpus sm_75 sm_120 --no-nvrtc
"""

import argparse
import multiprocessing
import os
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from typing import NamedTuple
from unittest import mock

import ml_dtypes
import numpy as np
from generated_code import Recorder, run_op

import lanewise as lw
from lanewise import ops
from lanewise.backends.cuda import nvrtc
from lanewise.backends.cuda.backend import traits_for
from lanewise.backends.cuda.generate import generate
from lanewise.backends.cuda.target import Target
from lanewise.graph.functions.fuse import Fused
from lanewise.runtime import backends

UNITS = {70: 80, 75: 40, 80: 108, 86: 84, 87: 16, 89: 128, 90: 132, 100: 148, 103: 148, 110: 20, 120: 170, 121: 48}
"""The multiprocessors of a typical GPU, on which the choice of tiles depends."""
USUAL = (75, 80, 86, 89, 90, 100, 120)
TYPES = {"bf16": ml_dtypes.bfloat16, "f16": np.float16, "f32": np.float32, "f64": np.float64}
TYPES |= {"e4m3": ml_dtypes.float8_e4m3fn, "i8": np.int8}
FLOATS = "bf16", "f32", "f64"


def zeros(dtype, *shapes):
    return [np.zeros(shape, TYPES.get(dtype, dtype)) for shape in shapes]


def with_gradient(function):
    def both(*args):
        result, pullback = lw.vjp(function, *args)
        return result, pullback(result)

    return both


def products(dtype, math):
    for rows, depth, columns in (4096, 4096, 4096), (16, 4096, 4096), (1, 4096, 4096), (1023, 1023, 1023):
        yield lambda a, b: a @ b, zeros(dtype, (rows, depth), (depth, columns)), math
    yield lambda a, b: a @ b.T, zeros(dtype, (4096, 4096), (4096, 4096)), math
    yield lambda a, b: a.T @ b, zeros(dtype, (65536, 512), (65536, 256)), math


def layers(dtype):
    x, w, v = zeros(dtype, (4096, 1024), (4096, 1024), (4096, 1024))
    yield lambda x, w, v: ops.silu(x @ w.T) * (x @ v.T), (x, w, v), "accurate"
    yield lambda x, w, y: ops.gelu(x @ w.T) + y, (x, w, *zeros(dtype, (4096, 4096))), "accurate"
    yield ops.grouped_matmul, (x, *zeros(dtype, (8, 1024, 2048)), np.arange(0, 4097, 512)), "accurate"
    labels = np.zeros(4096, np.int64)
    yield (
        lambda x, w, y: with_gradient(lambda x, w: ops.linear_cross_entropy(x, w, y))(x, w),
        (x, w, labels),
        "accurate",
    )
    for codes, rows in product((np.zeros((4096, 1024), np.int8), np.zeros((4096, 512), np.uint8)), (1, 16, 4096)):
        yield lambda x, c, s: x @ ops.dequantize(c, s).T, (x[:rows], codes, *zeros(dtype, (4096, 8))), "accurate"


def attention(dtype, head, math):
    q, k, v = zeros(dtype, *[(1, 8, 2048, head)] * 3)
    yield with_gradient(lambda q, k, v: ops.attention(q, k, v, causal=True)), (q, k, v), math
    yield lambda q, k, v, m: ops.attention(q, k, v, mask=m), (q, k, v, *zeros(dtype, (2048, 2048))), math
    yield ops.attention, (*zeros(dtype, (1, 32, 1, head)), k, v), math


def rows(dtype):
    for length in 1000, 8192, 14000, 24000, 50257:
        x, weight = zeros(dtype, (512, length), length)
        yield with_gradient(ops.softmax), (x,), "accurate"
        yield with_gradient(ops.layer_norm), (x, weight), "accurate"
    yield lambda x, y: ops.softmax(x, 0) + y.T, zeros(dtype, (2048, 2048), (2048, 2048)), "accurate"


def run_fused(calls, recorder):
    recorder.runs = False
    for function, args, math in calls():
        lw.fuse(lambda *args, function=function: function(*args), math=math)(*args, backend=recorder.name)


def run_ordering(dtype, recorder):
    recorder.runs = True
    keys = np.random.default_rng(0).integers(40_000, size=2**17)
    for length in 2**12, 2**13, 2**14, 2**17:
        ops.argsort(keys.astype(dtype).reshape(-1, length), backend=recorder.name)
    ops.top_k(keys.astype(dtype), 1000, backend=recorder.name)
    for bins in 12_000, 40_000:
        ops.bincount(keys % bins, backend=recorder.name)


def corpus(inputs):
    """By name, functions that give a recorder some programs."""
    large = {f"product.{t}.{m}": partial(products, t, m) for t, m in product(TYPES, ("accurate", "fast", "portable"))}
    large |= {f"layers.{t}": partial(layers, t) for t in ("bf16", "f32")}
    large |= {f"attention.{t}.{n}": partial(attention, t, n, "accurate") for t, n in product(FLOATS, (64, 128, 256))}
    large |= {f"attention.{t}.{m}": partial(attention, t, 128, m) for t, m in (("f32", "fast"), ("bf16", "portable"))}
    large |= {f"rows.{t}": partial(rows, t) for t in FLOATS}
    # What is fused comes last, since a kernel that was only recorded is remembered as doing nothing.
    jobs = {f"large.ordering.{t}": partial(run_ordering, TYPES[t]) for t in ("f32", "f64")}
    entries = sorted(lw.registry.values(), key=lambda entry: isinstance(entry.function, Fused))
    jobs |= {entry.id: partial(run_op, entry, inputs) for entry in entries}
    return jobs | {f"large.{name}": partial(run_fused, calls) for name, calls in large.items()}


class Tally(NamedTuple):
    shared_bytes: list[int]
    """Of each kernel."""
    problems: list[str]


def check(architecture, names, inputs, compiles):
    """In a process of its own, because a function remembers its plan by the backend's name."""
    target, tally = Target.of(architecture), Tally([], [])

    def emit(program, facts):
        source = generate(program, facts, target)
        needed = source.shared_bytes
        if compiles:  # The assembler's count of static memory is the one that the driver goes by.
            static = re.findall(r"(\d+) bytes smem", nvrtc.assembler_report(source.text, architecture))
            needed = max(needed, source.dynamic_bytes + max(map(int, static), default=0))
        tally.shared_bytes.append(needed)
        if needed > target.shared_bytes:
            raise lw.BackendError(
                f"It needs {needed:,} of {target.shared_bytes:,} bytes of shared memory.", "shrink it."
            )
        return ""

    recorder, jobs = Recorder("cuda", "cu", traits_for(UNITS[architecture], target), emit), corpus(inputs)
    with mock.patch.dict(backends._opened, cuda=recorder), np.errstate(all="ignore"):
        for name in names:
            recorder.texts = []
            try:
                jobs[name](recorder)
            except lw.Error as error:
                recorder.texts.append(str(error))
            for text in dict.fromkeys(filter(None, recorder.texts)):
                tally.problems.append(name)
                print(f"sm_{architecture}, {name}: {text.strip()}", flush=True)
    return tally


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    known, usual = ([f"sm_{each}" for each in architectures] for architectures in (UNITS, USUAL))
    parser.add_argument("--gpus", nargs="+", choices=known, default=usual, metavar="SM", help=f"of {', '.join(known)}")
    parser.add_argument("--only", default="", type=re.compile, metavar="REGEX", help="the items to take, by name")
    parser.add_argument("--inputs", type=int, default=4, help="how many drawn cases an op gets, beside known answers")
    parser.add_argument("--no-nvrtc", action="store_true", help="only generate the code, and count its shared memory")
    parser.add_argument("--workers", type=int, default=1, help="how many processes")
    options = parser.parse_args()
    if options.inputs < 0 or options.workers < 1:
        parser.error("--inputs cannot be negative, and --workers must be at least 1")
    if not (names := [name for name in corpus(0) if options.only.search(name)]):
        parser.error(f"no item matches {options.only.pattern!r}")
    architectures = [int(name[3:]) for name in dict.fromkeys(options.gpus)]
    if not options.no_nvrtc:
        try:
            for architecture in architectures:
                nvrtc.require_support(architecture)
        except lw.BackendError as error:
            sys.exit(str(error))
    os.environ["LANEWISE_CACHE_SIZE"] = "0"  # Nothing that was made for a pretended GPU is kept.
    parts, failed = min(-(-options.workers // len(architectures)), len(names)), False
    with ProcessPoolExecutor(options.workers, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        submit = partial(pool.submit, check, inputs=options.inputs, compiles=not options.no_nvrtc)
        futures = {each: [submit(each, names[k::parts]) for k in range(parts)] for each in architectures}
        for architecture, shares in futures.items():
            sizes = [size for share in shares for size in share.result().shared_bytes]
            problems = sum(len(share.result().problems) for share in shares)
            failed |= problems > 0
            print(
                f"sm_{architecture}: {len(sizes):,} kernels of {len(names)} items, {problems} problems. The largest "
                f"takes {max(sizes, default=0):,} of {Target.of(architecture).shared_bytes:,} bytes of shared memory.",
                flush=True,
            )
    sys.exit(failed)


if __name__ == "__main__":
    main()
