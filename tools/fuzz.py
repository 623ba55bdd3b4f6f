"""Compare random kernels with the interpreter, their gradients with differences, or random array functions with NumPy.

See docs/testing.md.
"""

import argparse
import itertools
import os
import statistics
import sys
import time
from collections import Counter
from contextlib import closing, suppress

import lanewise as lw
from lanewise import options
from lanewise.backends.cpu import jit
from lanewise.runtime import backends
from lanewise.testing import fuzz
from lanewise.testing.fuzz import arrays, gradients, tiles
from lanewise.testing.fuzz.execution import DeviceLost
from lanewise.testing.fuzz.workers import Batch, Workers

BATCH = 25
INTERPRETERS = ("reference", "debug")


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1000, help="how many distinct programs to run")
    parser.add_argument("--seed", type=int, default=0)
    subjects = parser.add_mutually_exclusive_group()
    subjects.add_argument("--arrays", action="store_true", help="run fused functions of arrays, and not kernels")
    subjects.add_argument("--tiles", action="store_true", help="run kernels with tiles")
    subjects.add_argument("--gradients", action="store_true", help="compare kernels' gradients with differences")
    parser.add_argument("--kinds", nargs="+", choices=arrays.KINDS, help="with --arrays, only these kinds of function")
    parser.add_argument("--backends", nargs="+", default=["cpu"], choices=[*backends.NAMES, *fuzz.STAND_INS])
    parser.add_argument(
        "--processors", nargs="+", default=["host"], help="`host` or values of LANEWISE_CPU, which take turns"
    )
    parser.add_argument(
        "--gpus",
        nargs="+",
        default=[os.environ.get("LANEWISE_GPU") or "host"],
        help="`host` or values of LANEWISE_GPU, which take turns",
    )
    parser.add_argument("--patience", type=float, default=300, help="seconds after which a case counts as hung")
    parser.add_argument("--workers", type=int, default=1, help="processes")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start no more batches after this long")
    parser.add_argument("--shrinks", type=int, default=300, help="the most programs to try in shrinking a failure")
    parser.add_argument("--replay", type=fuzz.Recipe.parse, metavar="RECIPE", help="run one reported case again")
    arguments = parser.parse_args()
    if min(arguments.count, arguments.workers, arguments.patience) <= 0 or arguments.shrinks < 0:
        parser.error("--count, --workers and --patience must be positive, and --shrinks not negative")
    is_python = arguments.arrays or arguments.gradients
    if is_python and (unfit := set(arguments.backends) & set(fuzz.STAND_INS)):
        parser.error(f"`--backends {min(unfit)}` works only without --arrays or --gradients")
    if arguments.gradients and "webgpu" in arguments.backends:
        parser.error("--gradients needs f64, which the webgpu backend lacks")
    if not (is_python or arguments.tiles) and (unfit := set(arguments.backends) & set(INTERPRETERS)):
        parser.error(f"`--backends {min(unfit)}` works only with --arrays, --gradients or --tiles")
    if arguments.kinds and not arguments.arrays:
        parser.error("--kinds works only with --arrays")
    kernels = tiles if arguments.tiles else gradients if arguments.gradients else fuzz
    arguments.fuzzer = arrays.fuzzer(arguments.kinds or arrays.KINDS) if arguments.arrays else kernels
    arguments.environments = list(
        itertools.starmap(environment, itertools.product(arguments.processors, arguments.gpus))
    )
    for settings in arguments.environments:
        os.environ.update(settings)
        try:
            jit.current_target()
            options.gpu_target()
        except lw.Error as error:
            parser.error(str(error))
    for name in set(arguments.backends) - set(fuzz.STAND_INS):
        try:
            backends.get(name)
        except lw.BackendError as error:
            parser.error(f"the {name} backend cannot run here: {error}")
    return arguments


def environment(processor, gpu):
    return {
        name: "" if value == "host" else value for name, value in [("LANEWISE_CPU", processor), ("LANEWISE_GPU", gpu)]
    }


def describe(settings):
    return " and ".join(filter(None, settings.values())) or "host"


def run(arguments):
    """The programs that ran, their mix, and the number of failures. Ctrl-C ends the run, and keeps those."""
    programs, mix, failures = {}, Counter(), 0
    started, lost, deadline = 0, 0, time.monotonic() + arguments.seconds
    # A program with tiles or a gradient takes seconds, so each is a batch.
    size, turns = 1 if arguments.tiles or arguments.gradients else BATCH, itertools.cycle(arguments.environments)
    with closing(Workers(arguments.patience)) as workers, suppress(KeyboardInterrupt):
        while True:
            wanted = arguments.count - len(programs) - lost - sum(batch.cases for batch in workers.running)
            if wanted > 0 and len(workers.running) < arguments.workers and time.monotonic() < deadline:
                search, seed = arguments.fuzzer.search, f"{arguments.seed}.{started}"
                workers.start(
                    Batch(search, min(wanted, size), seed, arguments.backends, arguments.shrinks, next(turns))
                )
                started += 1
                continue
            if not workers.running:
                break
            for batch, result in workers.finished():
                programs |= result.programs
                lost += result.ends_worker
                mix += result.mix + Counter({f"on {describe(batch.environment)}": len(result.programs)})
                if result.report:
                    failures += 1
                    print(f"On {describe(batch.environment)}, {result.report}", end="\n\n", flush=True)
            if sys.stderr.isatty():
                print(f"{len(programs):,} of {arguments.count:,}", end="\r", file=sys.stderr)
    return programs, mix, failures


def replay(arguments):
    fuzzer = arguments.fuzzer
    case, failures = fuzzer.build(arguments.replay, fuzz.Dialect.of(arguments.backends)), 0
    print(case, flush=True)
    for settings in arguments.environments:
        os.environ.update(settings)
        try:
            problem = fuzzer.disagreement(case, arguments.backends)
        except DeviceLost as error:
            print(f"On {describe(settings)}, {error}")
            return failures + 1
        print(f"On {describe(settings)}, {problem or 'nothing is wrong.'}", flush=True)
        failures += problem is not None
    return failures


def main():
    arguments, start = parse_arguments(), time.monotonic()
    if arguments.replay:
        return 1 if replay(arguments) else 0
    programs, mix, failures = run(arguments)
    for feature, count in sorted(mix.items()):
        print(f"{count:8,}  {feature}")
    sizes = list(programs.values()) or [0]
    unit = "statements" if arguments.arrays or arguments.gradients else "instructions"
    print(
        f"{len(programs):,} distinct programs on {', '.join(arguments.backends)} in {time.monotonic() - start:.0f} s, "
        f"of {statistics.median(sizes):.0f} {unit} at the median and {max(sizes)} at most: {failures} failed."
    )
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
