"""A short seeded run of the fuzzer for tiles, and proof that it can find a fault and outlive a hang."""

import os
import time
from collections import Counter
from contextlib import closing
from random import Random

import pytest

import lanewise as lw
from lanewise.backends.cuda import nvrtc
from lanewise.testing.fuzz import Recipe, tiles
from lanewise.testing.fuzz.execution import DeviceLost
from lanewise.testing.fuzz.fuzzer import Outcome
from lanewise.testing.fuzz.workers import Batch, Workers


def assert_clean(count, seed, *backends):
    outcome = tiles.search(count, seed, backends, shrinks=0)
    assert outcome.finding is None, str(outcome.finding)
    return outcome.mix


@pytest.mark.sample(0)
def test_the_cpu_agrees_with_the_reference_and_nothing_races():
    assert assert_clean(3, 0, "debug", "cpu")["tile_dot"]


@pytest.mark.gpu
@pytest.mark.parametrize("architecture", ["", "sm_86", "sm_75"])
def test_cuda_agrees_with_the_reference(architecture, monkeypatch):
    monkeypatch.setenv("LANEWISE_GPU", architecture)
    assert assert_clean(8, architecture, "cuda")["too much memory for cuda"] < 3


@pytest.mark.sample(0)
def test_a_program_compiles_with_nvrtc():
    try:
        nvrtc.version()
    except lw.BackendError:
        pytest.skip("needs the cuda extra")
    assert assert_clean(1, 0, "nvrtc")["tile_dot"]


def test_programs_are_valid_and_varied():
    rng, features = Random(0), Counter()
    for _ in range(25):
        case = tiles.build(Recipe.draw(rng, 12))
        assert lw.validate(case.program) == []
        features.update(case.features)
    layouts = ("dense", "padded", "transposed", "misaligned", "broadcast", "reversed", "empty", "shared", "6-D")
    assert set(features) >= {f"{layout} array" for layout in layouts}
    assert set(features) >= {"break", "continue", "swap", "persistent loop", "nested loops", "more than 8 trips"}
    assert set(features) >= {"short rows", "row limit"}


def misbehave(count, seed, backends, shrinks, announce):
    announce(Recipe.parse("01020304"))
    if seed == "hang":
        time.sleep(600)
    elif seed == "crash":
        os._exit(1)
    elif seed == "sticky":
        raise DeviceLost("cuda failed")
    return Outcome({b"": 1})


@pytest.mark.sample(0)
@pytest.mark.parametrize(("seed", "report"), [("hang", "did not end"), ("crash", "crashed"), ("sticky", "cuda failed")])
def test_a_lost_worker_names_its_recipe_and_is_replaced(seed, report):
    def run(seed):
        workers.start(Batch(misbehave, 1, seed, [], 0, {}))
        while not (found := list(workers.finished())):
            pass
        return found[0][1]

    with closing(Workers(patience=0.2)) as workers:
        lost = run(seed)
        assert report in lost.report
        assert lost.report.endswith("recipe 01020304")
        assert run("well").programs
