"""tools/compile_library.py compiles for other GPUs, and reports a kernel that does not fit one."""

import importlib
import re
import subprocess
import sys

import pytest
from support.repository import ROOT

from lanewise.backends.cuda import target

pytest.importorskip("cuda.bindings.nvrtc")


@pytest.mark.sample(0)
def test_a_sample_compiles_for_the_oldest_and_the_newest_gpu():
    options = "--only", r"nn\.rms_norm|large\.product\.bf16\.accurate", "--inputs", "1", "--gpus", "sm_75", "sm_120"
    command = [sys.executable, ROOT / "tools" / "compile_library.py", *options]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.findall(r"(sm_\d+): [1-9]\d* kernels of 2 items, 0 problems", done.stdout) == ["sm_75", "sm_120"]


def test_too_little_shared_memory_is_a_problem(monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "tools")
    tool = importlib.import_module("compile_library")
    x = tool.zeros("bf16", (256, 256), (256, 256))
    job = lambda recorder: tool.run_fused(lambda: [(lambda a, b: a @ b, x, "accurate")], recorder)  # noqa: E731
    monkeypatch.setattr(tool, "corpus", lambda inputs: {"product": job})
    sizes, problems = tool.check(86, ["product"], 0, compiles=True)
    assert 0 < max(sizes) <= 99 << 10 and not problems

    monkeypatch.setitem(target._SHARED_KIB, 86, 1)
    monkeypatch.setattr(tool, "traits_for", lambda units, _, real=tool.traits_for: real(units, target.Target.of(89)))
    assert tool.check(86, ["product"], 0, compiles=False).problems == ["product"]
    assert "shared memory" in capsys.readouterr().out
