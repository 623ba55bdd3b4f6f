"""`lanewise demo`: the three ways in, each checked and timed against the library that it replaces."""

from __future__ import annotations

import inspect
import statistics
import sys
import textwrap
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Annotated, Any, NamedTuple

import numpy as np
import typer
from rich.padding import Padding
from rich.syntax import Syntax
from rich.table import Table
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
_CALLS_ON_A_GPU = 20


def diffuse(u):  # type: ignore[no-untyped-def]
    u = u.copy()
    for _ in range(20):
        u[1:-1] += 0.25 * (u[:-2] - 2 * u[1:-1] + u[2:])
    return u


def _models(torch: Any, nn: Any) -> tuple[Any, Any]:
    model = nn.Sequential(nn.Linear(64, 256), nn.GELU(), nn.LayerNorm(256))
    fast = torch.compile(model, backend="lanewise")
    return model, fast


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


class _Outcome(NamedTuple):
    name: str
    dtype: str
    elements: int
    ours: float
    theirs: float
    agree: bool


def _jobs(size: int) -> list[_Job]:
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((2, size), np.float32)
    half = a.astype(np.float16), b.astype(np.float16)
    powers = rng.uniform(0.5, 2, size).astype(np.float32), rng.integers(-8, 9, size, np.int32)
    side = max(int(size**0.5) // 2, 1)
    plane = np.meshgrid(np.linspace(-2, 0.6, side), np.linspace(-1.2, 1.2, side))
    points = tuple(axis.astype(np.float32).ravel() for axis in plane)
    escape = kernel(escape_time)

    def launch(re: Any, im: Any, out: Any, backend: str) -> None:
        escape(re, im, out, grid=side * side, backend=backend)

    def plain_diffuse(u: Array, out: Array) -> None:
        out[:] = diffuse(u)  # type: ignore[no-untyped-call]

    def sigmoid_gate(gate: Array, branch: Array, out: Array) -> None:
        np.divide(branch, 1 + np.exp(-gate), out=out)

    def swiglu(gate: Array, up: Array, out: Array) -> None:
        gate = gate.astype(np.float32, copy=False)
        np.multiply(gate, up / (1 + np.exp(-gate)), out=out)

    return [
        _Job("diffuse", (a[: max(size // 4, 1)],), fuse(diffuse), plain_diffuse, 1e-5, 2e-6),
        _Job("escape_time", points, launch, _numpy_escape_time),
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


def _race(job: _Job, backend: str) -> _Outcome:
    on_host = backends.get(backend).memory == "cpu"
    expected = np.zeros_like(job.operands[0])
    arrays: list[Any] = [*job.operands, np.full_like(expected, np.nan)]
    *operands, out = arrays if on_host else [asarray(array, backend=backend) for array in arrays]
    ours = _seconds(lambda: job.ours(*operands, out=out, backend=backend), calls=1 if on_host else _CALLS_ON_A_GPU)
    theirs = _seconds(lambda: job.numpy(*job.operands, out=expected))
    got = np.asarray(out if on_host else out.numpy(), np.float32)
    atol = job.atol or (float(np.finfo(expected.dtype).smallest_subnormal) if job.rtol else 0)
    agree = np.allclose(got, expected.astype(np.float32), job.rtol, atol)
    return _Outcome(job.name, str(dtype_of(expected)), expected.size, ours, theirs, agree)


def _race_model(size: int, backend: str) -> _Outcome:
    import torch

    device = "cuda" if backend == "cuda" and torch.cuda.is_available() else "cpu"
    calls = 1 if device == "cpu" else _CALLS_ON_A_GPU
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(0)
        model, fast = _models(torch, torch.nn)
        model.to(device)
        x = torch.randn(max(size // 512, 1), 64).to(device)
        ours, theirs = _seconds(partial(fast, x), calls), _seconds(partial(model, x), calls)
        agree = torch.allclose(fast(x), model(x), rtol=1e-4, atol=1e-5)
    name = "model" if device == backend else f"model, on {device}"
    return _Outcome(name, "f32", x.numel(), ours, theirs, agree)


def _listing(source: str) -> Padding:
    source = textwrap.dedent(source).replace("  # type: ignore[no-untyped-def]", "")
    code = Syntax(source.rstrip(), "python", theme="ansi_dark", background_color="default")
    return Padding(code, (1, 4), expand=False)


def _table(outcomes: list[_Outcome]) -> Table:
    table = terminal.table("", "Type", *map(terminal.number, ["Elements", "Lanewise", "Without", "Speed-up"]), "")
    for each in outcomes:
        table.add_row(
            each.name,
            each.dtype,
            f"{each.elements:,}",
            f"{each.ours * 1e3:.2f} ms",
            f"{each.theirs * 1e3:.2f} ms",
            Text(f"{each.theirs / each.ours:.1f}x", "bold"),
            Text("matches", "green") if each.agree else Text("DIFFERS", "bold red"),
        )
    return table


def demo(
    backend: Annotated[
        str | None, typer.Option(metavar="NAME", help="Where to run. The default is the best device here.")
    ] = None,
    size: Annotated[int, typer.Option(min=1, max=2**30, help="Elements in the largest arrays.")] = 2**23,
) -> None:
    """Run a NumPy function, a PyTorch model, a kernel and some library ops. Each is checked and timed."""
    backend = backend or options.backend() or ("cuda" if "cuda" in backends.backends() else "cpu")
    device = backends.get(backend).describe()[0]
    races = [partial(_race, job, backend) for job in _jobs(size)]
    output = terminal.console()
    output.print(Text.assemble("\n", ("Lanewise", "bold cyan"), f" on {backend}: {device}\n"))
    output.print("1. Speed up a NumPy function. Only the decorator is new:")
    output.print(_listing(f"@lw.fuse\n{inspect.getsource(diffuse)}"))
    output.print("2. Compile a PyTorch model:")
    output.print(_listing("".join(inspect.getsourcelines(_models)[0][1:-1])))
    if find_spec("torch"):
        races.insert(1, partial(_race_model, size, backend))
    else:
        hint = f"   This one needs PyTorch. To get it: {sys.executable} -m pip install torch\n"
        output.print(hint, style="yellow", soft_wrap=True)
    output.print("3. Write a kernel. It compiles to SIMD on every core, or to CUDA:")
    output.print(_listing(f"@lw.kernel\n{inspect.getsource(escape_time)}"))

    with terminal.progress() as progress:
        outcomes = [race() for race in progress.track(races, description="compiling and timing")]
    output.print(_table(outcomes))
    output.print('\n"Without" is NumPy, or PyTorch in eager mode for the model.', style="dim")
    output.print(f"Medians of {ROUNDS} rounds, after compiling, with the arrays already on the device.", style="dim")
    output.print("Next: `lanewise ops` lists the library, and `lanewise conform` tests it.", style="dim")
    raise typer.Exit(0 if all(each.agree for each in outcomes) else 1)
