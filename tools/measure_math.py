"""Measure the worst error of each f32 math function, and print the tables of docs/math.md.

    python tools/measure_math.py --backend cpu --backend reference

The exit status is 1 if a function is past 4 ULP, or if two backends differ by a bit in portable mode.
"""

import argparse
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

import lanewise as lw
from lanewise.prelude import FAST

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import math_cases

BACKENDS = ("reference", "cpu", "cuda")
ULP_LIMIT = 4
INTERPRETER_STEP = 16
"""The interpreter is slow, so where it is only compared, it takes one operand in this many."""
CHUNK = 1 << 16


class Row(NamedTuple):
    name: str
    ulps: dict[str, float]
    """By backend in accurate mode, and under "portable"."""
    fast: dict[str, float]
    faults: list[str]


def sweep(name, count, hardest_angles):
    """`count` bit patterns spread evenly over both signs and all exponents, then the function's hard spots."""
    parts = [math_cases.special_operands(name, np.float32), math_cases.operands(name, np.float32, count // 8)]
    if name in math_cases.BINARY:
        parts.append(math_cases.operands(name, np.float32, count // 6, seed=1))
    else:
        step = 2**32 // count
        patterns = np.arange(count) * step + np.random.default_rng(0).integers(0, step, count)
        values = patterns.astype(np.uint32).view(np.float32)
        parts.append((values[~np.isnan(values)],))
    if name in ("sin", "cos", "tan"):
        parts.append((hardest_angles,))
    return [np.concatenate(column) for column in zip(*parts, strict=True)]


def apply(name, arguments, backend, mode):
    return math_cases.apply(getattr(lw, name), [*map(np.ascontiguousarray, arguments)], backend, mode)


def ulp_errors(name, arguments, results):
    chunks = (slice(start, start + CHUNK) for start in range(0, len(results), CHUNK))
    return np.concatenate([math_cases.ulp_errors(name, [a[at] for a in arguments], results[at]) for at in chunks])


def fast_error(name, x, results):
    """The worst relative error where operand and result are normal. For a logarithm under 1 it is absolute."""
    info = np.finfo(np.float32)
    with np.errstate(all="ignore"):
        true = math_cases.ORACLES[name][0](x.astype(np.float64))
        errors = abs(results - true) / np.maximum(abs(true), 1 if name in ("log", "log2") else 0)
    return errors[(abs(x) >= info.tiny) & (abs(true) >= 2 * info.tiny) & (abs(true) <= info.max / 2)].max()


def call_text(name, arguments, where):
    return f"{name}({', '.join(str(argument[where]) for argument in arguments)})"


def measure(name, arguments, backends):
    row = Row(name, {}, {}, [])
    results = {backend: apply(name, arguments, backend, "accurate") for backend in backends}
    portable = results["portable"] = apply(name, arguments, "cpu", "portable")
    for column, values in results.items():
        errors = ulp_errors(name, arguments, values)
        row.ulps[column] = errors.max()
        if errors.max() > ULP_LIMIT:
            row.faults.append(f"{column}: {call_text(name, arguments, errors.argmax())} is {errors.max():.2f} ULP off")

    for backend in [each for each in lw.backends() if each in ("reference", "cuda")]:
        step = INTERPRETER_STEP if backend == "reference" and backend not in backends else 1
        some, expected = [argument[::step] for argument in arguments], portable[::step]
        found = apply(name, some, backend, "portable")
        differs = (found.view(np.uint32) != expected.view(np.uint32)) & ~(np.isnan(found) & np.isnan(expected))
        if differs.any():
            row.faults.append(f"portable: {backend} and cpu differ at {call_text(name, some, differs.argmax())}")

    if name in FAST:
        for backend in backends:
            row.fast[backend] = fast_error(name, arguments[0], apply(name, arguments, backend, "fast"))
    return row


def print_table(title, rows, show):
    columns = list(next(iter(rows.values())))
    print(f"{title}\n\n| Function | {' | '.join(columns)} |\n|---|{'---:|' * len(columns)}")
    for name, values in rows.items():
        print(f"| `{name}` | {' | '.join(map(show, values.values()))} |")
    print()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--backend", action="append", choices=BACKENDS, help="a column to measure (default: cpu)")
    parser.add_argument("--bits", type=int, default=20, choices=range(9, 29), metavar="N", help="sweep 2**N patterns")
    options = parser.parse_args()
    backends = options.backend or ["cpu"]
    if missing := [backend for backend in backends if backend not in lw.backends()]:
        parser.error(f"{missing[0]} is not usable here")

    angles = math_cases.hardest_angles(np.float32)  # Once, since threads would share mpmath's precision.
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        rows = list(
            pool.map(lambda name: measure(name, sweep(name, 2**options.bits, angles), backends), math_cases.ORACLES)
        )

    print_table("Worst error in ULP", {row.name: row.ulps for row in rows}, "{:.2f}".format)
    print_table("Worst relative error in fast mode", {row.name: row.fast for row in rows if row.fast}, "{:.1e}".format)
    faults = [fault for row in rows for fault in row.faults]
    compared = ", ".join(backend for backend in BACKENDS if backend in lw.backends())
    print("\n".join(faults) or f"Portable mode gives the same bits on {compared}.")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
