"""Compile the WGSL of every op and example in headless Chromium, and run a few kernels there. See docs/webgpu.md."""

import argparse
import base64
import contextlib
import io
import json
import os
import queue
import re
import runpy
import shutil
import subprocess
import sys
import tempfile
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import numpy as np

import lanewise as lw
from lanewise.graph.functions.fuse import Fused
from lanewise.runtime import backends
from lanewise.testing import fuzz
from lanewise.testing.differences import Difference

EXAMPLES = Path(__file__).parents[1] / "examples"
WITHOUT_KERNELS = ("llm.py", "out_of_core.py")
TO_FIT = {"histogram.py": ("np.int64", "np.uint32"), "matmul.py": ("TILE = 32", "TILE = 16")}
"""What these examples must change to need no feature and only the default limits."""
COPIES = tempfile.TemporaryDirectory(prefix="lanewise-examples-")
PAGE = Path(__file__).with_suffix(".html")
BROKEN = (
    "@compute @workgroup_size(2) fn main(@builtin(local_invocation_index) k: u32) { if k > 0 { storageBarrier(); } }"
)
"""wgpu accepts this. The browser must not."""
FLAGS = (
    *("--headless", "--enable-unsafe-webgpu", "--use-webgpu-adapter=swiftshader", "--disable-dev-shm-usage"),
    *("--disable-gpu-watchdog", "--no-first-run", "--disable-background-networking", "--disable-component-update"),
    *("--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
)


class Shaders:
    """The standard WGSL of each program that reaches the webgpu backend."""

    def __init__(self):
        self.owners, self.problems, self.sharing = {}, [], set()

    def collect(self, owner, call, launch):
        backend = backends.get("webgpu")
        compile_ = backend.compile

        def record(validated, *rest):
            try:
                self.owners.setdefault(lw.emit(validated.program, "wgsl"), owner)
            except lw.BackendError as error:
                if "maxStorageBuffersPerShaderStage" not in str(error):
                    raise
                self.sharing.add(owner)  # It fits if its arrays share buffers, which the launch will show.
                return compile_(validated, *rest)
            return compile_(validated, *rest) if launch else SimpleNamespace(launch=lambda *args: None)

        try:
            with mock.patch.object(backend, "compile", record), contextlib.redirect_stdout(io.StringIO()):
                call()
        except Exception as error:
            self.problems.append(f"{owner}: {type(error).__name__}: {error}".splitlines()[0])

    def add_op(self, entry):
        """A fused op need not run to show its kernels. Any other may choose them by what the earlier ones gave."""
        for case in (*entry.cases, *(entry.inputs(np.random.default_rng(0)) if entry.inputs else ())):
            if not any(map(has_64_bits, (*case.args, *case.kwargs.values()))):
                call = partial(entry.function, *case.args, **case.kwargs, backend="webgpu")
                self.collect(entry.id, call, not isinstance(entry.function, Fused))

    def add_example(self, name):
        self.collect(name, example(name)["main"], launch=True)

    def add_fuzzed(self, seed):
        recipe = fuzz.Recipe.parse(np.random.default_rng(seed).bytes(80).hex())
        case = fuzz.build(recipe, fuzz.Dialect(frozenset(Difference)))
        self.owners[lw.emit(case.program, "wgsl")] = f"recipe {recipe}"


def example(name):
    path = Path(COPIES.name, name)
    path.write_text((EXAMPLES / name).read_text().replace(*TO_FIT.get(name, ("", ""))))
    return runpy.run_path(str(path))


def has_64_bits(value):
    dtype = value if isinstance(value, lw.DType | np.dtype) else getattr(value, "dtype", None)
    return getattr(dtype, "itemsize", 0) == 8


def job_for(source, pipeline):
    bindings = re.findall(r"^// binding \d+: ([\w-]+)", source, re.MULTILINE)
    entry = re.search(r"The entry point is `(\w+)`", source)[1]
    return {"source": source, "bindings": bindings, "entry": entry, "pipeline": pipeline}


class Run(NamedTuple):
    """A launch that is set up from the shader's comments alone, as a user would."""

    kernel: lw.Kernel
    arguments: dict
    grid: tuple
    expected: np.ndarray
    """Of the last argument."""
    tolerance: float = 0

    def job(self):
        source = lw.emit(self.kernel.program(*self.arguments.values()), "wgsl")
        fields = re.findall(r"^    (\w+): ([iuf])32,  // (.*)", source, re.MULTILINE)
        words = b"".join(np.array(self._word(name, note), f"{kind}4").tobytes() for name, kind, note in fields)
        contents = [words, *(self.arguments[name].tobytes() for name in self._bound(source))]
        if sizes := re.search(r"Dispatch one workgroup for each (\d+) x (\d+) x (\d+)", source):
            steps = map(int, sizes.groups())
        else:
            steps = int(re.search(r"Dispatch \(ceil\(grid_x / (\d+)\), grid_y, grid_z\)", source)[1]), 1, 1
        return job_for(source, True) | {
            "buffers": [base64.b64encode(each + bytes(-len(each) % 16)).decode() for each in contents],
            "workgroups": [-(-size // step) for size, step in zip(self.grid, steps, strict=True)],
        }

    def _bound(self, source):
        return re.findall(r"^// binding \d+: [\w-]*storage, (\w+)", source, re.MULTILINE)

    def _word(self, name, note):
        if note.startswith(("0", "the position of element 0")):
            return 0
        if note == "the number of invocations":
            return self.grid["xyz".index(name[-1])]
        owner, _, part = name.rpartition("_")
        value = self.arguments[owner]
        if not part:
            return value
        return value.shape[int(part[-1])] if "extent" in part else value.strides[int(part[-1])] // value.itemsize

    def problems(self, job, buffers):
        data = base64.b64decode(buffers[1 + self._bound(job["source"]).index([*self.arguments][-1])])
        found = np.frombuffer(data, self.expected.dtype, self.expected.size).astype(np.float64)
        wrong = ~np.isclose(found, self.expected.ravel().astype(np.float64), self.tolerance, self.tolerance)
        return [f"{wrong.sum()} of {wrong.size} elements differ from NumPy's"] if wrong.any() else []


@lw.kernel
def scale_and_add(gain, x, y):
    i = lw.global_id()
    y[i] = gain * x[i] + y[i]


@lw.kernel(workgroup_size=64)
def softmax(x, out):
    row, column = lw.group_id(), lw.local_id()
    weight = lw.exp(x[row, column] - lw.group_max(x[row, column]))
    out[row, column] = weight / lw.group_sum(weight)


@lw.kernel
def add_by_bin(bins, x, totals):
    lw.atomic_add(totals, bins[lw.global_id()], x[lw.global_id()])


def runs():
    rng = np.random.default_rng(0)
    histogram, matmul = example("histogram.py"), example("matmul.py")
    x, y = rng.integers(-99, 99, (2, 1001))
    for dtype in (lw.f32, lw.f16, lw.bf16, lw.i16):
        arguments = {"gain": 0.5 if dtype.is_float else -3, "x": x.astype(dtype.numpy), "y": y.astype(dtype.numpy)}
        yield Run(scale_and_add, arguments, (1001, 1, 1), (arguments["gain"] * x + y).astype(dtype.numpy))
    rows = rng.standard_normal((5, 64), np.float32)
    shares = np.exp(rows) / np.exp(rows).sum(1, keepdims=True)
    yield Run(softmax, {"x": rows, "out": np.zeros_like(rows)}, (5 * 64, 1, 1), shares, 1e-6)
    data = rng.integers(0, 256, 1001, np.uint8)
    arguments = {"bins": data % 7, "x": x.astype(np.float32), "totals": np.zeros(7, np.float32)}
    yield Run(add_by_bin, arguments, (1001, 1, 1), np.bincount(data % 7, x).astype(np.float32))
    counts = np.bincount(data, minlength=256).astype(np.uint32)
    yield Run(histogram["count_bytes"], {"data": data, "counts": 0 * counts}, (256, 1, 1), counts)
    a, b = (rng.integers(-9, 9, shape).astype(np.float32) for shape in ((33, 70), (70, 45)))
    arguments, tile = {"a": a, "b": b, "out": np.zeros((33, 45), np.float32)}, matmul["TILE"]
    yield Run(matmul["tiled_product"], arguments, (45 + -45 % tile, 33 + -33 % tile, 1), a @ b)


def in_browser(browser, jobs, seconds):
    """What the page reports. It is served on the loopback interface, and the browser can look up no other host."""
    reports, pages = queue.Queue(), {"/": PAGE.read_bytes(), "/jobs": json.dumps(jobs).encode()}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path in pages else 404)
            self.send_header("Content-Type", "text/html; charset=utf-8")
            self.end_headers()
            self.wfile.write(pages.get(self.path, b""))

        def do_POST(self):
            reports.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

        def log_message(self, *args):
            pass

    with (
        ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server,
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        flags = [*FLAGS, f"--user-data-dir={profile}", *["--no-sandbox"] * (os.geteuid() == 0)]  # Root has no sandbox.
        command = [browser, *flags, f"http://127.0.0.1:{server.server_port}/"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            threading.Thread(target=lambda: reports.put({"failure": f"exit {process.wait()}"}), daemon=True).start()
            try:
                return reports.get(timeout=seconds)
            except queue.Empty:
                return {"failure": f"no answer in {seconds:.0f} s"}
            finally:
                process.terminate()
                server.shutdown()


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", metavar="REGEX", help="the ops and examples to take")
    parser.add_argument("--fuzzed", type=int, default=100, help="how many random kernels to compile too")
    parser.add_argument("--pipelines", action="store_true", help="build each pipeline, not only each op's first")
    parser.add_argument("--browser", default="chromium")
    parser.add_argument("--seconds", type=float, default=900, help="how long to wait for the browser")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="write the shaders that fail here")
    arguments = parser.parse_args()
    if not shutil.which(arguments.browser):
        parser.error(f"{arguments.browser} is not installed")
    # The library shapes its kernels for the adapter, so this one must promise no more than a browser does.
    os.environ.update(LANEWISE_WEBGPU="baseline", LANEWISE_BACKEND="webgpu")
    try:
        backends.get("webgpu")
    except lw.BackendError as error:
        parser.error(str(error))
    return arguments


def main():
    arguments, shaders = parse_arguments(), Shaders()
    entries = [entry for entry in lw.registry.values() if re.search(arguments.only, entry.id)]
    examples = sorted(
        {path.name for path in EXAMPLES.glob("*.py") if re.search(arguments.only, path.name)} - {*WITHOUT_KERNELS}
    )
    for name in examples:  # First, since a kernel that an op only pretends to run is remembered.
        shaders.add_example(name)
    for entry in sorted(entries, key=lambda entry: isinstance(entry.function, Fused)):
        shaders.add_op(entry)
    for seed in range(arguments.fuzzed):
        shaders.add_fuzzed(seed)
    firsts = {owner: source for source, owner in reversed(shaders.owners.items()) if not owner.startswith("recipe")}
    jobs = [
        job_for(source, arguments.pipelines or firsts.get(owner) == source) for source, owner in shaders.owners.items()
    ]
    launches = list(runs())
    jobs += (run.job() for run in launches)
    report = in_browser(arguments.browser, [{"source": BROKEN}, *jobs], arguments.seconds)
    if "failure" in report:
        return f"The browser failed: {report['failure']}"
    control, *results = report["results"]
    problems = [*dict.fromkeys(shaders.problems)] + ["The browser accepted a shader that is wrong."] * (
        not control["problems"]
    )
    for number, (owner, job, result) in enumerate(
        zip([*shaders.owners.values(), *launches], jobs, results, strict=True)
    ):
        found = result["problems"]
        if isinstance(owner, Run):
            found, owner = found or owner.problems(job, result["buffers"]), owner.kernel.__name__
        if found:
            problems.append(f"{owner}, shader {number}: {found[0]}")
            if arguments.keep:
                arguments.keep.mkdir(parents=True, exist_ok=True)
                (arguments.keep / f"{number}.wgsl").write_text(job["source"])
    if silent := sorted({entry.id for entry in entries} - set(firsts)):
        print(f"No shader of their own: {', '.join(silent)}")
    if shaders.sharing:
        print(f"With a kernel of too many arrays to emit: {', '.join(sorted(shaders.sharing))}")
    print(*problems, sep="\n", end="\n" * bool(problems))
    print(
        f"{len(shaders.owners):,} shaders of {len(entries)} ops, {len(examples)} examples and {arguments.fuzzed} "
        f"random kernels compiled, and {len(launches)} kernels run, on {report['adapter']}: {len(problems)} failed."
    )
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
