"""`lanewise check`, `emit` and `run`."""

import io
import os
from pathlib import Path

import numpy as np
import pytest

import lanewise as lw
from lanewise.cli import main

AXPY = """lanewise-ir 2
kernel axpy workgroup_size (4, 1, 1)
scalar @a: f32
buffer @x: f32 ndim 1 read
buffer @y: f32 ndim 1 read_write
buffer @out: bf16 ndim 1 write
%i: index = global_id[0]
%a: f32 = param @a
%x: f32 = load @x %i
%y: f32 = load @y %i
%sum: f32 = fma %a, %x, %y
store @y %i, %sum
%short: bf16 = cast %sum
store @out %i, %short
end
"""
RUN = "run k.lwir a=2 x=x.npy y=y.npy out=out.npy"


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("k.lwir").write_text(AXPY)
    np.save("x.npy", np.array([1, 2, 3, 4], ">f4"))
    np.save("y.npy", np.full(4, 10, np.float32))

    def run(command):
        with pytest.raises(SystemExit) as raised:
            main(command.split())
        return (raised.value.code, *capsys.readouterr())

    return run


def files():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


def test_check(run, monkeypatch):
    assert run("check k.lwir") == (0, "ok: axpy(a, x, y, out)\n", "")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(AXPY.encode("utf-16"))))
    assert run("check -")[0] == 0
    monkeypatch.setattr("sys.stdin", None)
    code, _, err = run("check -")
    assert code == 2 and "closed" in err


@pytest.mark.parametrize("command", ["check k.lwir", "emit k.lwir --target cuda", f"{RUN} --grid 4"])
def test_a_faulty_program_is_a_finding(run, command):
    Path("k.lwir").write_text(AXPY.replace("fma", "fmaa").replace("store @y", "store @x"))
    code, out, err = run(command)
    assert (code, out) == (1, "")
    assert "k.lwir:11" in err and "k.lwir:12" in err
    Path("k.lwir").write_text(AXPY[:-4])
    assert run(command)[0] == 1


@pytest.mark.parametrize("target", ["cuda", "llvm"])
def test_emit(run, target):
    code, out, err = run(f"emit k.lwir --target {target}")
    assert (code, out.rstrip(), err) == (0, lw.emit(lw.loads(AXPY, "k.lwir"), target).rstrip(), "")


def test_dump(run, monkeypatch):
    _, source, dumped = run("emit k.lwir --target cuda --dump")
    stages = [line for line in dumped.splitlines() if line.startswith("#")]
    assert stages[:2] == ["# before the passes", "# after checks"]
    assert {"# after simplify", "# after bounds", "# after coarsen", "# after merge"} <= set(stages)
    assert dumped.startswith(f"# before the passes\n{lw.dumps(lw.loads(AXPY))}")
    assert run("emit k.lwir --target cuda") == (0, source, "")
    assert "# after bounds" in run(f"{RUN} --grid 4 --backend cpu --dump")[2]
    monkeypatch.setenv("LANEWISE_DUMP", "1")
    assert run("emit k.lwir --target cuda") == (0, source, dumped)
    monkeypatch.setenv("LANEWISE_DUMP", "loud")
    assert run("emit k.lwir --target cuda")[0] == 2


def test_run_saves_what_is_written(run, backend):
    x = files()["x.npy"]
    code, out, _ = run(f"{RUN} --grid 4 --backend {backend}")
    assert (code, out) == (0, "y: saved f32 (4,) to y.npy\nout: saved bf16 (4,) to out.npy\n")
    assert np.load("y.npy").tolist() == np.load("out.npy").view(lw.bf16.numpy).tolist() == [12, 14, 16, 18]
    assert run(f"{RUN} --grid 2 --backend {backend}")[0] == 0
    assert np.load("out.npy").view(lw.bf16.numpy).tolist() == [14, 18, 16, 18]
    assert files()["x.npy"] == x and set(files()) == {"k.lwir", "x.npy", "y.npy", "out.npy"}


@pytest.mark.parametrize("dtype", [lw.f8e4m3, lw.f8e5m2], ids=str)
def test_files_of_8_bit_floats(run, dtype):
    Path("k.lwir").write_text(AXPY.replace("bf16", dtype.name))
    np.save("out.npy", np.full(4, 3, dtype.numpy))
    for grid, expected in ((2, [12, 14, 3, 3]), (1, [14, 14, 3, 3])):
        assert run(f"{RUN} --grid {grid}")[0] == 0
        assert np.load("out.npy").view(dtype.numpy).tolist() == expected


def test_save_and_zeros(run):
    for _ in range(2):
        assert run(f"{RUN} --groups 1 --save y=new.npy --zeros out=5")[0] == 0
        assert (np.load("y.npy").tolist(), np.load("new.npy").tolist()) == ([10] * 4, [12, 14, 16, 18])
        assert np.load("out.npy").view(lw.bf16.numpy).tolist() == [12, 14, 16, 18, 0]


def test_one_file_through_a_link_is_one_array(run):
    os.symlink("y.npy", "link.npy")
    os.chmod("y.npy", 0o600)
    assert run("run k.lwir a=-0.5 x=y.npy y=link.npy out=out.npy --grid 4")[0] == 0
    assert np.load("y.npy").tolist() == [5] * 4
    assert os.path.islink("link.npy") and os.stat("y.npy").st_mode & 0o777 == 0o600


def test_a_full_disk_replaces_nothing(run, monkeypatch):
    before, synced = files(), []

    def fsync(descriptor):
        if synced:
            raise OSError(28, "No space left on device")
        synced.append(descriptor)

    monkeypatch.setattr(os, "fsync", fsync)
    code, _, err = run(f"{RUN} --grid 4")
    assert (code, files()) == (2, before) and "No space left" in err


def test_what_the_debug_backend_finds_is_a_finding(run):
    before = files()
    code, _, err = run(f"{RUN} --grid 5 --backend debug")
    assert (code, files()) == (1, before) and "k.lwir:9" in err
    assert err.startswith("error[out-of-bounds]: ")


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("check none.lwir", "none.lwir cannot be read"),
        ("check .", "cannot be read"),
        ("emit k.lwir --target ptx", "no target"),
        (RUN, "neither"),
        (f"{RUN} --grid 4 --groups 1", "both"),
        (f"{RUN} --grid 1,000", "whole numbers"),
        (f"{RUN} --grid 4 --backend tpu", "no backend"),
        (f"{RUN} --groups 1", "--zeros out=SHAPE"),
        (f"{RUN} --grid 4 z=1", "names no parameter"),
        (f"{RUN} --grid 4 a=3", "twice"),
        (f"{RUN} --grid 4 --save x=z.npy", "names no output"),
        (f"{RUN} --grid 4 --save y=x.npy", "another argument"),
        (f"{RUN} --grid 4 --save y=k.lwir", "replace the program"),
        (f"{RUN} --grid 4 --save out=none/z.npy", "cannot be written"),
        (f"{RUN} --grid 4 --save out=.", "not a plain file"),
        (f"{RUN} --grid 4 --zeros y=4".replace("y.npy", "x.npy"), "another argument too"),
        (f"{RUN} --grid 4 --zeros y=9", "would be lost"),
        (f"{RUN} --grid 4 --zeros out=2,2", "1-D array"),
        (f"{RUN} --grid 4 --zeros out=999999999999999999", "cannot be made"),
        ("run k.lwir x=x.npy --grid 4", "a=NUMBER y=FILE.npy"),
        (f"{RUN} --grid 4".replace("a=2", "a=two"), "not a float"),
        (f"{RUN} --grid 4".replace("y.npy", "typo.npy"), "typo.npy does not exist"),
        *((f"{RUN} --grid 4".replace("x.npy", f"{name}.npy"), "not a whole .npy") for name in ("pickle", "cut")),
        (f"{RUN} --grid 4".replace("x.npy", "f64.npy"), "1-D f64"),
    ],
)
def test_bad_usage_writes_nothing(run, command, words):
    np.save("pickle.npy", np.array([{}]))
    np.save("f64.npy", np.zeros(4))
    Path("cut.npy").write_bytes(files()["x.npy"][:-1])
    before = files()
    code, out, err = run(command)
    assert (code, out, files()) == (2, "", before)
    assert words in err and "Fix:" in err
