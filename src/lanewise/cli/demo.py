"""`lanewise demo`."""

from __future__ import annotations

import inspect
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import typer
from rich.padding import Padding
from rich.syntax import Syntax
from rich.text import Text

import lanewise as lw
from lanewise import ops, options
from lanewise.cli import terminal
from lanewise.numpy_api.fuse import fuse
from lanewise.ops.catalog.oracles import Array, dtype_of
from lanewise.runtime import backends
from lanewise.runtime.arrays.adoption import asarray
from lanewise.runtime.kernels.kernel import kernel

ROUNDS = 3
_ROW = 1024


def escape_time(re, im, out):  # type: ignore[no-untyped-def]
    i = lw.global_id()
    x, y, steps = re[i], im[i], 0
    while x * x + y * y < 4 and steps < 32:
        x, y = x * x - y * y + re[i], 2 * x * y + im[i]
        steps += 1
    out[i] = steps


def _numpy_escape_time(re: Array, im: Array, out: Array) -> None:
    """It drops points as they escape, which is quicker than masking them."""
    x, y, points = re, im, np.arange(len(re))
    out[:] = 32
    for steps in range(32):
        xx, yy = x * x, y * y
        inside = xx + yy < 4
        out[points[~inside]] = steps
        x, y = (xx - yy + re)[inside], (2 * x * y + im)[inside]
        re, im, points = re[inside], im[inside], points[inside]


def block(x, residual, weight):  # type: ignore[no-untyped-def]
    h = residual + x * lw.sigmoid(x)
    return ops.rms_norm(h, weight)


def _numpy_block(x: Array, residual: Array, weight: Array, out: Array) -> None:
    h = residual + x / (1 + np.exp(-x))
    h /= np.sqrt(np.einsum("ij,ij->i", h, h)[:, None] / h.shape[1] + 1e-6)
    np.multiply(h, weight, out=out)


@dataclass(frozen=True)
class _Job:
    name: str
    operands: tuple[Array, ...]
    ours: Callable[..., Any]
    numpy: Callable[..., Any]
    """Both take the operands and `out`."""
    rtol: float = 0
    atol: float = 0
    """For results in which terms cancel."""


def _jobs(size: int) -> list[_Job]:
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((2, size), np.float32)
    half = a.astype(np.float16), b.astype(np.float16)
    powers = rng.uniform(0.5, 2, size).astype(np.float32), rng.integers(-8, 9, size, np.int32)
    side = max(int(size**0.5) // 2, 1)
    plane = np.meshgrid(np.linspace(-2, 0.6, side), np.linspace(-1.2, 1.2, side))
    points = tuple(axis.astype(np.float32).ravel() for axis in plane)
    width = min(size, _ROW)
    rows = [each[: size // width * width].reshape(-1, width) for each in (a, b)]
    escape = kernel(escape_time)

    def launch(re: Any, im: Any, out: Any, backend: str) -> None:
        escape(re, im, out, grid=side * side, backend=backend)

    def sigmoid_gate(gate: Array, branch: Array, out: Array) -> None:
        np.divide(branch, 1 + np.exp(-gate), out=out)

    def swiglu(gate: Array, up: Array, out: Array) -> None:
        gate = gate.astype(np.float32, copy=False)
        np.multiply(gate, up / (1 + np.exp(-gate)), out=out)

    return [
        _Job("escape_time", points, launch, _numpy_escape_time),
        _Job("block", (*rows, powers[0][:width]), fuse(block), _numpy_block, 1e-5, 2e-6),
        _Job("ops.residual_add", (a, b), ops.residual_add, np.add),
        _Job("ops.sigmoid_gate", (a, b), ops.sigmoid_gate, sigmoid_gate, 2e-6),
        _Job("ops.swiglu", (a, b), ops.swiglu, swiglu, 2e-6),
        _Job("ops.swiglu", half, ops.swiglu, swiglu, 2**-10),
        _Job("ops.powi", powers, ops.powi, np.power, 2e-6),
    ]


def _seconds(run: Callable[[], Any], calls: int = 1) -> float:
    """The median time of a call, once a first one has compiled the code and touched the memory."""
    times = []
    for _ in range(1 + ROUNDS):
        start = time.perf_counter()
        for _ in range(calls):
            run()
        backends.synchronize()
        times.append((time.perf_counter() - start) / calls)
    return statistics.median(times[1:])


def _race(job: _Job, backend: str) -> tuple[float, float, bool]:
    """Our time, NumPy's, and whether the results agree."""
    on_host = backends.get(backend).memory == "cpu"
    expected = np.zeros_like(job.operands[0])
    arrays: list[Any] = [*job.operands, np.full_like(expected, np.nan)]
    *operands, out = arrays if on_host else [asarray(array, backend=backend) for array in arrays]
    ours = _seconds(lambda: job.ours(*operands, out=out, backend=backend), calls=1 if on_host else 20)
    theirs = _seconds(lambda: job.numpy(*job.operands, out=expected))
    got = np.asarray(out if on_host else out.numpy(), np.float32)
    atol = job.atol or (float(np.finfo(expected.dtype).smallest_subnormal) if job.rtol else 0)
    return ours, theirs, np.allclose(got, expected.astype(np.float32), job.rtol, atol)


def _listing(decorator: str, function: Callable[..., Any]) -> Padding:
    source = f"{decorator}\n{inspect.getsource(function)}".replace("  # type: ignore[no-untyped-def]", "")
    code = Syntax(source.rstrip(), "python", theme="ansi_dark", background_color="default")
    return Padding(code, (1, 4), expand=False)


def demo(
    backend: Annotated[
        str | None, typer.Option(metavar="NAME", help="Where to run. The default is the best device here.")
    ] = None,
    size: Annotated[int, typer.Option(min=1, max=2**30, help="Elements in each array.")] = 2**23,
) -> None:
    """Run a kernel, a fused function and the library on large arrays, checked and timed against NumPy."""
    backend = backend or options.backend() or ("cuda" if "cuda" in backends.backends() else "cpu")
    device = backends.get(backend).describe()[0]
    output = terminal.console()
    output.print(Text.assemble("\n", ("Lanewise", "bold cyan"), f" on {backend}: {device}\n"))
    output.print("A kernel is a Python function. This one compiles to SIMD on every core, or to CUDA:")
    output.print(_listing("@lw.kernel", escape_time))
    output.print("A formula over arrays is fused. This one is one kernel, and one trip through memory:")
    output.print(_listing("@lw.fuse", block))

    table = terminal.table("", "Type", *map(terminal.number, ["Elements", "Lanewise", "NumPy", "Speed-up"]), "")
    verdicts = []
    with terminal.progress() as progress:
        for job in progress.track(_jobs(size), description="timing"):
            ours, theirs, agree = _race(job, backend)
            verdicts.append(agree)
            table.add_row(
                job.name,
                str(dtype_of(job.operands[0])),
                f"{job.operands[0].size:,}",
                f"{ours * 1e3:.2f} ms",
                f"{theirs * 1e3:.2f} ms",
                Text(f"{theirs / ours:.1f}x", "bold"),
                Text("matches", "green") if agree else Text("DIFFERS", "bold red"),
            )
    output.print(table)
    output.print(f"\nMedians of {ROUNDS} rounds, with the arrays already on the device.", style="dim")
    output.print("Next: `lanewise ops` lists the library, and `lanewise conform` tests it.", style="dim")
    raise typer.Exit(0 if all(verdicts) else 1)
