"""A short seeded run of the fuzzer for array functions, and proof that it can find a fault."""

import subprocess
import sys
from random import Random

import numpy as np
import pytest
from support.repository import ROOT

import lanewise as lw
from lanewise.graph.fusion import emission
from lanewise.testing.fuzz import Recipe, arrays
from lanewise.testing.fuzz.arrays.functions import define
from lanewise.testing.fuzz.arrays.shadow import gradients_of

TOOL = ROOT / "tools" / "fuzz.py"


def assert_clean(kind, count, seed, backend):
    outcome = arrays.fuzzer([kind]).search(count, seed, [backend])
    assert outcome.finding is None, str(outcome.finding)
    assert len(outcome.programs) == count
    return outcome


@pytest.mark.sample(1, host=1)
def test_fused_and_unfused_agree_with_numpy(backend):
    assert_clean("schedules", 15, backend, backend)


@pytest.mark.sample(0)
def test_they_have_no_races_or_stray_accesses():
    features = " ".join(assert_clean("schedules", 80, 1, "debug").mix)
    for feature in ("a map", "held in registers", "streamed", "a chunk", "out is an input", "transposed out"):
        assert feature in features


@pytest.mark.sample(0)
def test_a_fault_is_found_shrunk_and_replayed(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(emission, "avoid_hazards", lambda *args: None)
        finding = arrays.fuzzer(["schedules"]).search(500, 0, ["debug"]).finding
        assert finding is not None
        assert sum(any(step) for step in finding.recipe.steps) <= 4
        again = arrays.build(Recipe.parse(str(finding.recipe)), kinds=["schedules"])
        assert str(again) == str(finding.case)
        assert arrays.disagreement(again, ["debug"])
    assert arrays.disagreement(again, ["debug"]) is None


@pytest.mark.sample(1, host=0)
def test_views_agree_with_numpy(backend):
    assert_clean("views", 20, backend, backend)


@pytest.mark.sample(1, host=1)
def test_writes_agree_with_numpy(backend):
    assert_clean("writes", 40, backend, backend)


@pytest.mark.sample(1, host=0)
def test_gradients_agree_with_pytorch(backend):
    pytest.importorskip("torch")
    assert_clean("gradients", 12, backend, backend)


def stand_in(run):
    """In place of `lw.fuse`. `run` gets the plain function and NumPy's views of the arguments."""

    def host(x):
        return x.numpy() if hasattr(x, "numpy") else x

    def fuse(function):
        @np.errstate(all="ignore")
        def call(*arguments, out=None, backend=None):
            results = tuple(np.array(x) for x in run(function, [host(x) for x in arguments]) or ())
            for target, result in zip(out or (), results, strict=False):
                host(target)[...] = result
            return out or results or None

        return call

    return fuse


def plainly(function, arguments):
    return function(*arguments)


def copies_of(arguments):
    return [x.copy("K") if isinstance(x, np.ndarray) else x for x in arguments]


def dropping_writes(function, arguments):
    return function(*copies_of(arguments))


def ignoring_overlaps(function, arguments):
    before, copies = copies_of(arguments), copies_of(arguments)
    results = function(*copies)
    for x, old, new in zip(arguments[:-1], before, copies, strict=False):
        np.copyto(x, new, where=old != new)
    return results


def with_arrays_that(**methods):
    mutant = type("Mutant", (np.ndarray,), methods)
    return lambda function, arguments: function(*(x.view(mutant) if hasattr(x, "view") else x for x in arguments))


MUTANTS = {
    "drops writes to arguments": dropping_writes,
    "ignores overlaps": ignoring_overlaps,
    "rebinds on +=": with_arrays_that(__iadd__=lambda x, y: x + y),
    "takes a copy for a view": with_arrays_that(copy=lambda x: x),
    "takes flatten for ravel": with_arrays_that(flatten=lambda x: x.ravel()),
    "copies in ravel": with_arrays_that(ravel=lambda x: x.flatten()),
    "ignores copy=False": with_arrays_that(astype=lambda x, dtype, copy=True: np.ndarray.astype(x, dtype)),
}


@pytest.mark.sample(0)
def test_the_plain_function_passes_and_the_mix_is_wide(monkeypatch):
    monkeypatch.setattr(lw, "fuse", stand_in(plainly))
    mix = " | ".join(assert_clean("writes", 400, 0, "cpu").mix)
    for feature in (
        *("interleaved", "overlap of out", "another overlap", "layout: Fortran", "large", "lw.Array", "a swap"),
        *("a loop", "an overlapping value", "reshape that copies", "reshape that shares", "as a scalar", "refuses"),
    ):
        assert feature in mix


@pytest.mark.parametrize("mutant", MUTANTS)
@pytest.mark.sample(3)
def test_a_wrong_meaning_of_writes_is_found_and_printed_as_a_script(mutant, monkeypatch):
    monkeypatch.setattr(lw, "fuse", stand_in(MUTANTS[mutant]))
    monkeypatch.setattr(sys, "argv", ["script"])
    finding = arrays.fuzzer(["writes"]).search(2000, 0, ["cpu"]).finding
    assert finding is not None
    with pytest.raises(AssertionError, match="should be"):
        exec(str(finding.case), {})
    monkeypatch.setattr(lw, "fuse", stand_in(plainly))
    exec(str(finding.case), {})


@pytest.mark.sample(0)
def test_the_oracle_for_gradients_agrees_with_finite_differences():
    pytest.importorskip("torch")
    rng, step = Random(0), 2.0**-22
    for _ in range(100):
        case = arrays.build(Recipe.draw(rng, 5), kinds=["gradients"])
        if "np.where" in case.source or "astype" in case.source:  # A jump, and a rounding.
            continue
        names = define(case.source)
        function, call = names["function"], names["calls"][0]

        def direction(buffer):
            return arrays.numbers(1, buffer.size, "f64")

        def ends(distance, function=function, call=call):
            operands = call(lambda buffer: buffer + distance * direction(buffer))
            return [*function(*operands.arguments), *operands.buffers]

        seeds = [arrays.numbers(2, x.size, "f64").reshape(x.shape) for x in ends(0)]
        rise = sum(((a - b) * seed).sum() for a, b, seed in zip(ends(step), ends(-step), seeds, strict=True))
        slope = sum(x @ direction(x) for x in gradients_of(function, call, seeds))
        assert slope == pytest.approx(rise / (2 * step), rel=1e-6, abs=1e-3), str(case)


@pytest.mark.parametrize(
    ("arguments", "status", "text"),
    [
        ("--count 3 --kinds views --backends debug", 0, "3 distinct programs"),
        ("--replay 0000000100000002 --kinds views --backends reference", 0, "def function("),
        ("--backends nvrtc", 2, "only without --arrays"),
    ],
)
@pytest.mark.sample(0)
def test_the_tool(arguments, status, text):
    done = subprocess.run([sys.executable, TOOL, "--arrays", *arguments.split()], capture_output=True, text=True)
    assert done.returncode == status
    assert text in done.stdout + done.stderr
