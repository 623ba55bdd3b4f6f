"""A process that is told to end leaves no temporary file."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest

import lanewise as lw

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows ends a process without a signal")
RUN = """
import importlib, os, signal, sys
from lanewise import cli
owner, name = importlib.import_module(sys.argv[1]), sys.argv[2]
plain = getattr(owner, name)
def interrupted(*args, **kwargs):
    signal.raise_signal(int(sys.argv[3]))
    return plain(*args, **kwargs)
setattr(owner, name, interrupted)
cli.main(["run", "both.lwir", "a=a.npy", "b=b.npy", "--grid", "2", "--backend", "reference"])
"""


@lw.kernel
def both(a, b):
    a[lw.global_id()], b[lw.global_id()] = 1, 1


@pytest.mark.parametrize(
    ("function", "name", "saved"),
    [
        ("lanewise.options.dumping", "SIGTERM", 0),
        ("os.fsync", "SIGTERM", 0),
        ("os.fsync", "SIGHUP", 0),
        ("os.replace", "SIGTERM", 1),
    ],
)
@pytest.mark.sample(1)
def test_outputs_are_all_old_or_all_new_and_nothing_else_is_left(tmp_path, function, name, saved):
    x, number = np.zeros(2), getattr(signal, name)
    (tmp_path / "both.lwir").write_text(lw.dumps(both.program(x, x.copy())))
    np.save(tmp_path / "a.npy", x), np.save(tmp_path / "b.npy", x)
    script = (
        f"import os, signal, lanewise; signal.signal({int(number)}, signal.SIG_DFL); os.chdir({str(tmp_path)!r}){RUN}"
    )
    done = subprocess.run([sys.executable, "-c", script, *function.rsplit(".", 1), str(int(number))], check=False)
    assert done.returncode == -number
    assert sorted(os.listdir(tmp_path)) == ["a.npy", "b.npy", "both.lwir"]
    assert [np.load(tmp_path / each).tolist() for each in ("a.npy", "b.npy")] == [[saved] * 2] * 2


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has files without names")
def test_a_killed_writer_leaves_nothing_in_the_cache(cache_folder):
    try:
        os.close(os.open(cache_folder.parent, os.O_TMPFILE | os.O_WRONLY))
    except OSError:
        pytest.skip("this file system has no files without names")
    script = """
import os, signal
from lanewise import cache
cache.store("0" * 64, cache.Entry(1))
os.link = os.replace = lambda *args, **kwargs: signal.raise_signal(signal.SIGTERM)
cache.store("1" * 64, cache.Entry(1))
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == -signal.SIGTERM
    assert os.listdir(cache_folder) == ["0" * 64 + ".lanewise"]
