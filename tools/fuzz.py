"""Compare random kernels with the interpreter, or random array functions with NumPy. See docs/testing.md."""

import argparse
import faulthandler
import multiprocessing
import os
import statistics
import sys
import time
from collections import Counter
from concurrent.futures import FIRST_COMPLETED, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool

import lanewise as lw
from lanewise.backends.cpu import jit
from lanewise.runtime import backends
from lanewise.testing import fuzz
from lanewise.testing.fuzz import arrays

BATCH = 25
INTERPRETERS = ("reference", "debug")


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1000, help="how many distinct programs to run")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--arrays", action="store_true", help="run fused functions of arrays, and not kernels")
    parser.add_argument("--kinds", nargs="+", choices=arrays.KINDS, help="with --arrays, only these kinds of function")
    parser.add_argument("--backends", nargs="+", default=["cpu"], choices=[*backends.NAMES, *fuzz.STAND_INS])
    parser.add_argument(
        "--processors", nargs="+", default=["host"], help="`host` or values of LANEWISE_CPU, which take turns"
    )
    parser.add_argument("--workers", type=int, default=1, help="processes")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start no more batches after this long")
    parser.add_argument("--shrinks", type=int, default=300, help="the most programs to try in shrinking a failure")
    parser.add_argument("--replay", type=fuzz.Recipe.parse, metavar="RECIPE", help="run one reported case again")
    arguments = parser.parse_args()
    if min(arguments.count, arguments.workers) < 1 or arguments.shrinks < 0:
        parser.error("--count and --workers must be positive, and --shrinks not negative")
    if unfit := set(arguments.backends) & set(fuzz.STAND_INS if arguments.arrays else INTERPRETERS):
        parser.error(f"`--backends {min(unfit)}` works only {'without' if arguments.arrays else 'with'} --arrays")
    if arguments.kinds and not arguments.arrays:
        parser.error("--kinds works only with --arrays")
    arguments.fuzzer = arrays.fuzzer(arguments.kinds or arrays.KINDS) if arguments.arrays else fuzz
    for processor in arguments.processors:
        use(processor)
        try:
            jit.current_target()
        except lw.Error as error:
            parser.error(str(error))
    for name in set(arguments.backends) - set(fuzz.STAND_INS):
        try:
            backends.get(name)
        except lw.BackendError as error:
            parser.error(f"the {name} backend cannot run here: {error}")
    return arguments


def use(processor):
    os.environ["LANEWISE_CPU"] = "" if processor == "host" else processor


def run_batch(search, count, seed, names, processor, shrinks):
    faulthandler.enable()
    use(processor)
    outcome = search(count, seed, names, shrinks)
    return outcome.programs, outcome.mix, outcome.finding and f"On {processor}, {outcome.finding}"


def run(arguments):
    """The programs that ran, their mix, and the number of failures."""
    programs, mix, failures = {}, Counter(), 0
    running, started, deadline = {}, 0, time.monotonic() + arguments.seconds
    # Neither CUDA nor LLVM's threads survive a fork.
    with ProcessPoolExecutor(arguments.workers, multiprocessing.get_context("spawn")) as pool:
        while True:
            wanted = arguments.count - len(programs) - sum(count for count, _, _ in running.values())
            if wanted > 0 and len(running) < arguments.workers and time.monotonic() < deadline:
                count, seed = min(wanted, BATCH), f"{arguments.seed}.{started}"
                processor = arguments.processors[started % len(arguments.processors)]
                future = pool.submit(
                    run_batch, arguments.fuzzer.search, count, seed, arguments.backends, processor, arguments.shrinks
                )
                running[future], started = (count, seed, processor), started + 1
                continue
            if not running:
                return programs, mix, failures
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                try:
                    ran, features, report = future.result()
                except BrokenProcessPool:
                    print(f"A worker crashed in one of these (count, seed, processor): {[*running.values()]}")
                    return programs, mix, failures + 1
                programs |= ran
                mix += features + Counter({f"processor {running.pop(future)[2]}": len(ran)})
                if report:
                    failures += 1
                    print(report, end="\n\n", flush=True)
            if sys.stderr.isatty():
                print(f"{len(programs):,} of {arguments.count:,}", end="\r", file=sys.stderr)


def replay(arguments):
    fuzzer = arguments.fuzzer
    case, failures = fuzzer.build(arguments.replay, fuzz.Dialect.of(arguments.backends)), 0
    print(case)
    for processor in arguments.processors:
        use(processor)
        problem = fuzzer.disagreement(case, arguments.backends)
        print(f"On {processor}, {problem or 'nothing is wrong.'}")
        failures += problem is not None
    return failures


def main():
    arguments, start = parse_arguments(), time.monotonic()
    if arguments.replay:
        return 1 if replay(arguments) else 0
    programs, mix, failures = run(arguments)
    for feature, count in sorted(mix.items()):
        print(f"{count:8,}  {feature}")
    sizes, unit = list(programs.values()) or [0], "statements" if arguments.arrays else "instructions"
    print(
        f"{len(programs):,} distinct programs on {', '.join(arguments.backends)} in {time.monotonic() - start:.0f} s, "
        f"of {statistics.median(sizes):.0f} {unit} at the median and {max(sizes)} at most: {failures} failed."
    )
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
