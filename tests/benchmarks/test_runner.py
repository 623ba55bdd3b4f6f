"""The benchmark runner, on files that measure nothing."""

import json
import os
import signal
import sys
import textwrap

import pytest
import run
import suite

MACHINE = {"hardware": {"cpu": "Abacus", "cuda": "Loom"}, "versions": {"python": "3"}, "missing": {}}
PRELUDE = f"""
import os, pathlib, signal, sys, time
sys.path.insert(0, {str(suite.FOLDER)!r})
import report

record = report.new(races=["a", "b"])

def save(**fields):
    record.update(fields)
    report.save(record, pathlib.Path(sys.argv[-1]))

def add(name, ratio, floor=None, goal=None):
    record["results"].append(report.result(name, "peer", ratio, floor, goal, seconds={{"lanewise": 1, "peer": ratio}}))
    save()
"""
PASSES = "add('a', 2, 1); save(is_complete=True)"


@pytest.fixture
def fake(tmp_path):
    def make(name, body=PASSES, device="cpu", **fields):
        path = tmp_path / f"{name}.py"
        path.write_text(PRELUDE + textwrap.dedent(body))
        return suite.Benchmark(path, device, **fields)

    return make


@pytest.fixture
def bench(tmp_path, capsys, monkeypatch):
    """Gives the exit status, the JSON and the screen. There is no matplotlib, as on many a GPU machine."""
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    monkeypatch.setattr(run, "POLL_SECONDS", 0.02)
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)

    def start(benchmarks, *arguments, missing=None):
        machine = MACHINE | {"missing": missing or {}}
        status = run.main([*arguments, "--out", str(tmp_path / "out")], benchmarks, lambda: machine)
        return status, json.loads((tmp_path / "out/results.json").read_text()), capsys.readouterr().out

    return start


def origins(results):
    return [(each["file"], each["device"], each["name"]) for each in results["results"]]


def test_results_of_all_files_meet_in_one_report(fake, bench):
    status, results, screen = bench([fake("one"), fake("two", device="cuda")])
    assert status == 0 and results["is_complete"] and results["hardware"] == MACHINE["hardware"]
    assert origins(results) == [("one", "cpu", "a"), ("two", "cuda", "a")]
    assert "[2/2] two:cuda" in screen and "\x1b" not in screen
    assert "No chart: matplotlib is missing" in screen


def test_a_terminal_gets_a_progress_bar(fake, bench, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert "━" in bench([fake("one")])[2]


def test_what_the_machine_lacks_is_skipped_with_the_reason(fake, bench):
    files = [fake("one"), fake("two", device="cuda"), fake("three", needs=("numba",)), fake("four", device="webgpu")]
    status, results, screen = bench(files, missing={"cuda": "no driver", "numba": "no Numba"})
    assert status == 0 and origins(results) == [("one", "cpu", "a")]
    assert results["skipped"] == {"two:cuda": "no driver", "three:cpu": "no Numba", "four:webgpu": "no driver"}
    assert "Skipped three:cpu: no Numba" in screen


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [(["--only", "cpu"], ["one"]), (["--only", "gpu"], ["two", "three"]), (["three", "x/one.py"], ["three", "one"])],
)
def test_choosing_files(fake, bench, arguments, expected):
    _, results, _ = bench([fake("one"), fake("two", device="cuda"), fake("three", device="webgpu")], *arguments)
    assert [each["file"] for each in results["results"]] == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["on"], "choose from one"), (["--only", "gpu"], "no gpu races"), (["--jobs", "0"], "at least 1")],
)
def test_bad_options_are_refused(fake, bench, capsys, tmp_path, arguments, message):
    with pytest.raises(SystemExit):
        bench([fake("one")], *arguments)
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_jobs_and_patterns_go_to_the_files_that_take_them(fake, bench):
    echo = "add(' '.join(sys.argv[1:-2]), 1); save(is_complete=True)"
    _, results, _ = bench([fake("one", echo, pattern="cpu/"), fake("two", echo, takes_jobs=True)], "--jobs", "3")
    assert [each["name"] for each in results["results"]] == ["cpu/", " --jobs 3"]


@pytest.mark.parametrize("ending", ["sys.exit('boom')", "sys.exit(0)", "save(is_complete=True); os._exit(9)"])
def test_a_file_that_dies_keeps_its_results_and_costs_no_other(fake, bench, ending):
    status, results, screen = bench([fake("one", f"add('a', 2); print('boom'); {ending}"), fake("two")])
    assert status == 1 and origins(results) == [("one", "cpu", "a"), ("two", "cpu", "a")]
    assert "boom" in results["errors"]["one:cpu"] and "FAILED one:cpu" in screen


def test_a_run_that_is_cut_off_keeps_what_it_has(fake, bench, tmp_path):
    body = f"""
        add(str(os.getpid()), 2, 1)
        while '"ratio"' not in open({str(tmp_path / "out/results.json")!r}).read():
            time.sleep(0.01)
        os.kill(os.getppid(), signal.SIGINT)
        time.sleep(60)
    """
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
    try:
        status, results, screen = bench([fake("one", body), fake("two")])
    finally:
        signal.signal(signal.SIGINT, before)
    (result,) = results["results"]
    assert status == 1 and not results["is_complete"] and "cut off" in screen
    with pytest.raises(ProcessLookupError):
        os.kill(int(result["name"]), 0)


def test_the_worst_are_ranked_in_proportion_to_their_bars(fake, bench):
    body = """
        add("slow but allowed", 0.2, 1 / 8, 1 / 2)
        add("fast but short", 4, 5)
        add("no floor", 0.01)
        add("goal alone", 0.9, None, 1)
        for ratio in (1.4, 1.1, 1.7, 1.3):
            add(f"plain {ratio}", ratio, 1)
        save(is_complete=True)
        sys.exit(1)
    """
    status, results, screen = bench([fake("one", body)])
    floors, goals = (
        [line.split("one:cpu ")[1].split(":")[0] for line in part.strip().splitlines() if "one:cpu" in line]
        for part in screen.split("against their")[1:]
    )
    assert status == 1 and not results["errors"] and "1 below the floor" in screen
    assert floors == ["fast but short", "plain 1.1", "plain 1.3", "plain 1.4", "slow but allowed"]
    assert goals == ["slow but allowed", "goal alone"]


@pytest.mark.sample(0)
def test_the_harness_writes_what_the_runner_reads(fake, bench):
    pytest.importorskip("torch")
    body = """
        from harness import OURS, Contender, Race, Target, main, self_timed

        def race(ours, theirs, traffic=(None, None), **fields):
            times = {OURS: ours, "slow": 100, "peer": theirs}
            sizes = {OURS: traffic[0], "slow": None, "peer": traffic[1]}
            sides = {name: Contender(lambda name=name: times[name], print, sizes[name]) for name in times}
            return lambda: Race(sides, [Target(["slow", "peer"], 1 / 8)], self_timed, 1, 1, **fields)

        def lacking(name):
            sys.modules[name] = None
            return lambda: __import__(name)

        races = {
            "grid/time": race(4, 1),
            "grid/bandwidth": race(1, 3, (3, 1)),
            "step": race(1, 1, peak_bytes={OURS: 5, "peer": 4}),
            "no peer": lacking("hyperscan"),
            "no lanewise": lacking("lanewise"),
        }
        main(races, lambda: "Abacus", mean_floor=1.2, mean_of="grid/", mean_goal=2)
    """
    status, results, _ = bench([fake("one", body)])
    assert {
        each["name"]: (each["peer"], each["ratio"], each["floor"], each["goal"]) for each in results["results"]
    } == {
        "grid/time": ("peer", 0.25, 0.125, None),
        "grid/bandwidth": ("peer", 9, 0.125, None),
        "step": ("peer", 1, 0.125, None),
        "step, memory": ("peer", 0.8, 1, None),
        "grid/geometric mean": ("peer", pytest.approx(1.5), 1.2, 2),
    }
    assert status == 1 and list(results["errors"]) == ["one:cpu no lanewise"]
    assert results["skipped"] == {"one:cpu no peer": "hyperscan is not installed"}


def test_every_file_with_races_is_in_the_suite():
    files = {path for path in suite.FOLDER.glob("*.py") if "from harness import" in path.read_text()}
    files = {path for path in files if "__main__" in path.read_text()}
    assert files == {each.path for each in suite.BENCHMARKS}
