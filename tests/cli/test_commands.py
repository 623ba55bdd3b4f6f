import json
import re
import subprocess
import sys

import pytest

import lanewise as lw
from lanewise.cli import demo, main

WRONG_OP = """
import lanewise as lw

@lw.elementwise
def double(x):
    "[bold]Not markup."
    return x + 2

lw.register("mine.double", double, oracle=lambda x: x * 2, inputs=lw.ElementwiseInputs([lw.f32]))
"""


@pytest.fixture
def run(capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as raised:
            main(arguments)
        return (raised.value.code, *capsys.readouterr())

    return run


def test_ops_lists_the_registry(run):
    code, out, _ = run("ops")
    assert code == 0
    assert all(id in out for id in lw.registry)
    out = run("ops", "leaky_relu")[1]
    assert "leaky_relu(x, slope=0.01)" in out and "leaky_relu_sq" not in out


def test_devices_says_why_a_backend_is_missing(run):
    code, out, _ = run("devices")
    assert code == 0
    assert all(name in out for name in ("cpu", "cuda", "reference"))
    assert "cuda" in lw.backends() or "Fix:" in out


def test_conform(run):
    code, out, err = run("conform", "relu", "--backend", "reference")
    assert (code, err) == (0, "")
    assert "lanewise.nn.relu" in out and "1 passed, 0 failed" in out
    code, out, _ = run("conform", "core.*", "--backend", "reference", "--json")
    result = json.loads(out)
    assert code == 0 and result["passed"]
    assert [report["id"].split(".")[-1] for report in result["reports"]] == [
        "indexed_map",
        "strided_accumulate",
    ]


def test_a_users_wrong_op_is_a_finding(tmp_path):
    (tmp_path / "my_ops.py").write_text(WRONG_OP)
    command = [
        sys.executable,
        "-m",
        "lanewise",
        "conform",
        "mine.*",
        "--import=my_ops",
        "--backend=reference",
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "")
    assert "size 1 (f32[1])" in done.stdout and "0 passed, 1 failed" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["conform", "--backend", "tpu"], "Fix:"),
        (["conform", "no_such_op"], "Fix:"),
        (["ops", "--import", "no_such_module"], "Fix:"),
        (["demo", "--backend", "tpu"], "Fix:"),
        (["demo", "--size", "0"], "--size"),
        (["frobnicate"], "No such command"),
    ],
)
def test_bad_usage_exits_with_2(run, arguments, words):
    code, out, err = run(*arguments)
    assert (code, out) == (2, "")
    assert words in err and "Traceback" not in err


@pytest.mark.sample(host=1)
def test_demo_without_pytorch(run, backend, monkeypatch):
    monkeypatch.setattr(demo, "find_spec", lambda name: None)
    code, out, _ = run("demo", "--size", "5000", "--backend", backend)
    assert code == 0
    assert out.count("matches") == 7 and "@lw.kernel" in out and "@lw.fuse" in out and "type: ignore" not in out
    assert 'backend="lanewise"' in out and out.count("pip install torch") == 1


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_demo_compiles_a_model(run, device, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setattr(demo, "_jobs", lambda size: [])
    code, out, _ = run("demo", "--size", "5000", "--backend", device)
    assert code == 0 and "pip install" not in out
    assert re.search(r"model +f32 .* matches", out)
