"""The disk cache: what makes a hit, and that nothing in its folder can do harm."""

import errno
import importlib
import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import lanewise as lw
from lanewise import cache, options
from lanewise.analysis.facts import Facts
from lanewise.backends import stored
from lanewise.backends.cpu import jit
from lanewise.cli import main
from lanewise.validate import check

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")

SCRIPT = """
import sys
import numpy as np
import lanewise as lw

K = int(sys.argv[1])

@lw.func
def helper(v):
    return v * K

@lw.kernel
def direct(x):
    x[lw.global_id()] *= K

@lw.kernel
def helped(x):
    x[lw.global_id()] = helper(x[lw.global_id()])

x, y = np.full(1 << 20, 10), np.full(1, 10)
direct(x, grid=len(x))
helped(y, grid=1)
print(x[-1], y[0], "compiled" if "lanewise.passes" in sys.modules else "loaded")
"""


@pytest.fixture
def start(cache_folder, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(SCRIPT)

    def start(factor, **variables):
        environment = {**os.environ, "LANEWISE_THREADS": "2", "LANEWISE_BACKEND": "cpu", **variables}
        command = [sys.executable, script, str(factor)]
        return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)

    return start


def output(process):
    text = process.communicate(timeout=120)[0]
    assert process.returncode == 0
    return text.strip()


@pytest.fixture
def compiled(cache_folder, monkeypatch):
    """An item for each kernel that LLVM compiles."""
    seen, compile_object = [], jit.compile_object
    monkeypatch.setattr(jit, "compile_object", lambda *args: seen.append(1) or compile_object(*args))
    return seen


def scaled(factor=2, x=None, backend="cpu"):
    """A new kernel each time, so that only the disk can remember it."""

    @lw.kernel
    def scale(x):
        x[lw.global_id()] *= factor

    x = np.full(1, 10.0) if x is None else x
    scale(x, grid=len(x), backend=backend)
    return x[-1]


@pytest.mark.sample(0)
def test_a_changed_global_is_seen_across_processes_and_the_hash_seed_is_not(start, cache_folder):
    assert output(start(2, PYTHONHASHSEED="1")) == "20 20 compiled"
    entries = sorted(cache_folder.iterdir())
    assert len(entries) == 3  # Two kernels and the thread pool.
    assert output(start(2, PYTHONHASHSEED="2")) == "20 20 loaded"
    assert sorted(cache_folder.iterdir()) == entries
    assert output(start(3)) == "30 30 compiled"


K = 2


def test_a_changed_global_is_seen_in_one_process(cache_folder, monkeypatch, backend):
    @lw.func
    def helper(v):
        return v * K

    @lw.kernel
    def both(x):
        x[0], x[1] = x[0] * K, helper(x[1])

    for factor in (2, 3, 2):
        monkeypatch.setitem(globals(), "K", factor)
        both(x := np.full(2, 10), grid=1, backend=backend)
        assert x.tolist() == [10 * factor] * 2


@pytest.mark.sample(0)
def test_eight_processes_share_a_cold_cache(start, cache_folder):
    for process in [start(2) for _ in range(8)]:
        assert output(process).startswith("20 20")
    assert len(list(cache_folder.iterdir())) == 3
    assert output(start(2)) == "20 20 loaded"


@pytest.mark.sample(0)
def test_an_edit_of_the_compiler_is_a_miss(start, tmp_path):
    copy = shutil.copytree(Path(lw.__file__).parent, tmp_path / "source" / "lanewise")
    assert output(start(2, PYTHONPATH=str(copy.parent))) == "20 20 compiled"
    assert output(start(2, PYTHONPATH=str(copy.parent))) == "20 20 loaded"
    with open(copy / "passes" / "order.py", "a") as file:
        file.write("# edited\n")
    assert output(start(2, PYTHONPATH=str(copy.parent))) == "20 20 compiled"


@pytest.mark.sample(0)
def test_nothing_is_stored_by_a_compiler_that_changed_before_all_of_it_was_imported(start, cache_folder, tmp_path):
    copy = shutil.copytree(Path(lw.__file__).parent, tmp_path / "source" / "lanewise")
    opening = f"import os, lanewise.cache\nos.utime({str(copy / 'passes' / 'order.py')!r})\n"
    (tmp_path / "script.py").write_text(opening + SCRIPT)
    assert output(start(2, PYTHONPATH=str(copy.parent))) == "20 20 compiled"
    assert not cache_folder.exists()


def test_constants_facts_and_the_processor_are_in_the_key(compiled, monkeypatch):
    assert [scaled(), scaled(), len(compiled)] == [20, 20, 1]
    assert [np.signbit(scaled(0.0)), np.signbit(scaled(-0.0)), len(compiled)] == [False, True, 3]
    assert [scaled(x=np.arange(6.0)[::2]), len(compiled)] == [8, 4]
    monkeypatch.setenv("LANEWISE_CPU", "x86-64" if jit.current_target().architecture == "x86_64" else "generic")
    assert [scaled(), len(compiled)] == [20, 5]
    monkeypatch.setattr(sys.modules["llvmlite"], "__version__", "0.0")
    assert [scaled(), len(compiled)] == [20, 6]


def test_the_key_tells_apart_programs_that_differ_in_nesting_or_math_mode():
    def nested(inside):
        b = lw.Builder("k")
        out, i = b.buffer("out", lw.index), b.global_id()
        with b.if_(b.op("lt", i, i)):
            if inside:
                b.store(out, i, i)
        if not inside:
            b.store(out, i, i)
        return b.finish()

    def exponential(x):
        x[0] = lw.exp(x[0])

    modes = [lw.kernel(exponential, math=mode).program(np.ones(1)) for mode in ("fast", "accurate")]
    keys = [cache.key_of(stored.content(each)) for each in (nested(True), nested(False), *modes, nested(True))]
    assert len(set(keys)) == 4
    assert keys[0] == keys[-1]


@pytest.mark.parametrize("damage", ["empty", "truncated", "flipped", "another's"])
def test_a_damaged_entry_is_rebuilt(compiled, cache_folder, damage):
    scaled(3)
    (other,) = cache_folder.iterdir()
    scaled()
    (entry,) = set(cache_folder.iterdir()) - {other}
    good = entry.read_bytes()
    flipped = good[:300] + bytes([good[300] ^ 1]) + good[301:]
    entry.write_bytes({"empty": b"", "truncated": good[:-9], "flipped": flipped}.get(damage, other.read_bytes()))
    assert [scaled(), scaled(), len(compiled)] == [20, 20, 3]
    assert entry.read_bytes() == good


@posix
def test_entries_are_private(cache_folder):
    before = os.umask(0)
    try:
        scaled()
    finally:
        os.umask(before)
    assert [stat.S_IMODE(each.stat().st_mode) for each in (cache_folder, *cache_folder.iterdir())] == [0o700, 0o600]


@posix
@pytest.mark.parametrize("fault", ["open folder", "open file", "owner", "pipe", "folder"])
def test_what_is_not_a_private_file_is_not_loaded(compiled, cache_folder, monkeypatch, fault):
    scaled()
    (entry,) = cache_folder.iterdir()
    if fault == "owner":
        monkeypatch.setattr(os, "geteuid", lambda: entry.stat().st_uid + 1)
    elif fault.startswith("open"):
        (entry if fault == "open file" else cache_folder).chmod(0o770)
    else:
        entry.unlink()
        (os.mkfifo if fault == "pipe" else os.mkdir)(entry)
    assert [scaled(), len(compiled)] == [20, 2]
    assert list(cache_folder.iterdir()) == [entry]


@posix
def test_a_read_only_folder_runs_uncached(cache_folder, monkeypatch):
    def refuse_to_create(path, flags, *mode, os_open=os.open):
        if flags & os.O_WRONLY:
            raise OSError(errno.EROFS, "Read-only file system")
        return os_open(path, flags, *mode)

    cache_folder.mkdir(0o500)
    if os.access(cache_folder, os.W_OK):  # Permissions do not stop root.
        monkeypatch.setattr(os, "open", refuse_to_create)
    assert scaled() == 20
    assert not list(cache_folder.iterdir())


@posix
def test_a_full_disk_runs_uncached_and_leaves_nothing(start, cache_folder, tmp_path):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))\n"
    (tmp_path / "script.py").write_text(limit + SCRIPT)
    assert output(start(2, PYTHONDONTWRITEBYTECODE="1")) == "20 20 compiled"
    assert not list(cache_folder.iterdir())


@pytest.mark.parametrize("below", ["", "deeper"])
def test_a_file_in_the_folders_place_is_left_alone(cache_folder, monkeypatch, below):
    cache_folder.write_text("mine")
    monkeypatch.setenv("LANEWISE_CACHE_DIR", str(cache_folder / below))
    assert scaled() == 20
    assert cache_folder.read_text() == "mine"


def test_without_platformdirs_there_is_no_default_folder(cache_folder, monkeypatch):
    monkeypatch.delenv("LANEWISE_CACHE_DIR")
    monkeypatch.setitem(sys.modules, "platformdirs", None)
    assert options.cache_folder() is None
    assert scaled() == 20


@pytest.mark.skipif(sys.platform != "linux", reason="other platforms have other folders")
def test_the_default_folder_is_the_platforms(cache_folder, monkeypatch):
    pytest.importorskip("platformdirs")
    monkeypatch.delenv("LANEWISE_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache_folder))
    scaled()
    assert len(list((cache_folder / "lanewise").iterdir())) == 1


def test_the_least_recently_used_go_first(cache_folder, monkeypatch):
    monkeypatch.setenv("LANEWISE_CACHE_SIZE", "16K")
    keys = [cache.key_of(k) for k in range(6)]
    for age, key in enumerate(keys[:4]):
        cache.store(key, cache.Entry(age))
        os.utime(cache_folder / f"{key}.lanewise", (age, age))
    (cache_folder / "notes.txt").write_bytes(bytes(50_000))
    assert cache.load(keys[0]) == (0, b"")
    cache.store(keys[4], cache.Entry(4))
    cache.store(keys[5], cache.Entry(5, bytes(20_000)))
    assert [cache.load(key) is not None for key in keys] == [True, False, True, True, True, False]
    assert (cache_folder / "notes.txt").exists()


def test_sizes(monkeypatch):
    for text, size in {"0": 0, "4096": 4096, "500M": 500 * 2**20, "2 GiB": 2**31, "1kb": 1024, "": 2**27}.items():
        monkeypatch.setenv("LANEWISE_CACHE_SIZE", text)
        assert options.cache_bytes() == size
    monkeypatch.setenv("LANEWISE_CACHE_SIZE", "-1")
    with pytest.raises(lw.ArgumentError, match="LANEWISE_CACHE_SIZE"):
        options.cache_bytes()


def test_a_warm_cache_still_dumps(cache_folder, monkeypatch, capsys):
    scaled()
    monkeypatch.setenv("LANEWISE_DUMP", "1")
    assert scaled() == 20
    assert "# after lockstep loops" in capsys.readouterr().err


def test_the_command_shows_and_clears_only_entries(cache_folder, capsys):
    def run(*arguments):
        with pytest.raises(SystemExit, match="0"):
            main(["cache", *arguments])
        return capsys.readouterr().out

    assert "Entries  0" in run()
    scaled(2), scaled(3)
    others = {cache_folder / name for name in ("notes.txt", "mine.lanewise", "0" * 64)}
    for other in others:
        other.write_text("mine")
    assert f"Folder   {cache_folder}\nEntries  2\n" in run()
    assert "Deleted 2 entries" in run("--clear")
    assert set(cache_folder.iterdir()) == others


def test_a_cubin_and_its_launch_details_come_back_whole(cache_folder, monkeypatch):
    pytest.importorskip("cuda.bindings.nvrtc")
    from lanewise.backends.cuda import machine_code
    from lanewise.backends.cuda.target import Target

    @lw.kernel
    def double(x):
        x[lw.global_id()] *= 2

    program = double.program(np.ones(4, np.float32))
    inputs, generate = (check(program), Facts.typical(program)), machine_code.generate
    _, cubin = machine_code.machine_code(*inputs, 90, Target(90, 1 << 16))
    assert machine_code.machine_code(*inputs, 80, Target(80, 1 << 16))[1] != cubin
    monkeypatch.setattr(machine_code, "generate", None)
    source, loaded = machine_code.machine_code(*inputs, 90, Target(90, 1 << 16))
    assert (source, loaded) == (generate(*inputs)._replace(text=""), cubin)
    assert source.coarsening.lanes > 1


@pytest.mark.gpu
def test_a_stored_cubin_runs(cache_folder, monkeypatch):
    assert scaled(x=np.arange(5000.0), backend="cuda") == 9998
    monkeypatch.setattr(importlib.import_module("lanewise.backends.cuda.machine_code"), "generate", None)
    assert scaled(x=np.arange(5000.0), backend="cuda") == 9998
