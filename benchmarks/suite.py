"""The benchmark files, what each needs, and what this machine has. Run as a script, it prints the latter as JSON."""

import importlib
import importlib.metadata
import json
import platform
from dataclasses import dataclass
from pathlib import Path

FOLDER = Path(__file__).parent
PEER_PACKAGES = (
    "torch",
    "triton",
    "cupy",
    "jax",
    "numba",
    "scipy",
    "transformers",
    "hyperscan",
    "ahocorasick_rs",
    "warp",
)


@dataclass(frozen=True)
class Benchmark:
    """The races of one file on one device."""

    path: Path
    device: str
    """A backend's name."""
    pattern: str = ""
    """Picks this device's races from a file that has others too."""
    needs: tuple[str, ...] = ()
    """Packages, beside torch, without which the file cannot start. A race that lacks its own peer is skipped alone."""
    takes_jobs: bool = False
    """Whether `--jobs` pays, and is safe: a file that starts CUDA as it is imported cannot fork."""

    @property
    def name(self):
        return f"{self.path.stem}:{self.device}"


def _on_both(file, needs=()):
    return [Benchmark(FOLDER / file, device, f"{device}/", needs) for device in ("cpu", "cuda")]


BENCHMARKS = [
    Benchmark(FOLDER / "activations_cpu.py", "cpu"),
    Benchmark(FOLDER / "activations_gpu.py", "cuda", takes_jobs=True),
    Benchmark(FOLDER / "kernels_cpu.py", "cpu", needs=("numba",)),
    Benchmark(FOLDER / "kernels_gpu.py", "cuda", needs=("cupy",)),
    Benchmark(FOLDER / "one_thread.py", "cpu", needs=("numba", "scipy")),
    Benchmark(FOLDER / "fusion_cpu.py", "cpu"),
    Benchmark(FOLDER / "fusion_gpu.py", "cuda", takes_jobs=True),
    Benchmark(FOLDER / "drawn_formulas.py", "cpu", "cpu/"),
    Benchmark(FOLDER / "drawn_formulas.py", "cuda", "cuda/", takes_jobs=True),
    Benchmark(FOLDER / "programs.py", "cpu", "cpu/", needs=("scipy",)),
    Benchmark(FOLDER / "programs.py", "cuda", "cuda/", needs=("scipy", "cupy"), takes_jobs=True),
    Benchmark(FOLDER / "simulations.py", "cpu", "cpu/", needs=("warp",)),
    Benchmark(FOLDER / "simulations.py", "cuda", "cuda/", needs=("cupy",)),
    *_on_both("first_call.py"),
    *_on_both("launches.py"),
    *_on_both("native.py", needs=("jax",)),
    *_on_both("tracing.py"),
    *_on_both("parallel.py"),
    *_on_both("sorting.py"),
    *_on_both("bytes.py"),
    *_on_both("matmul.py"),
    *_on_both("attention.py"),
    *_on_both("sequence_ops.py"),
    *_on_both("quantized_and_grouped.py"),
    *_on_both("generation.py", needs=("transformers",)),
    *_on_both("models.py", needs=("transformers",)),
    Benchmark(FOLDER / "llama.py", "cuda", needs=("transformers",)),
    Benchmark(FOLDER / "webgpu.py", "webgpu"),
    Benchmark(FOLDER / "compile_time.py", "cpu"),
    Benchmark(FOLDER / "debugger.py", "cpu"),
    Benchmark(FOLDER / "scaling.py", "cpu", needs=("scipy",)),
]


def obstacle(benchmark, machine):
    """Why `benchmark` cannot run on the machine that `survey` described, or None."""
    # WebGPU's peer is the cuda backend.
    devices = ["cuda", "webgpu"] if benchmark.device == "webgpu" else [benchmark.device]
    for need in (*devices, "torch", *benchmark.needs):
        if need in machine["missing"]:
            return machine["missing"][need]
    return None


def survey():
    """Names the hardware and the packages' versions, and says why each of the others is missing."""
    from lanewise import BackendError, __version__
    from lanewise.runtime import backends

    hardware, missing = {}, {}
    versions = {"python": platform.python_version(), "lanewise": __version__}
    for name in ("numpy", "llvmlite", *PEER_PACKAGES):
        try:
            module = importlib.import_module(name)
        except Exception as error:  # A package that lacks its shared libraries may raise anything.
            missing[name] = f"{name} does not import: {error}"
        else:
            versions[name] = str(getattr(module, "__version__", None) or importlib.metadata.version(name))
    for name in ("cpu", "cuda", "webgpu"):
        try:
            hardware[name] = backends.get(name).describe()[0]
        except BackendError as error:
            missing[name] = f"no {name} device: {str(error).splitlines()[0]}"
    if "cuda" in hardware and "torch" in versions and not importlib.import_module("torch").cuda.is_available():
        missing["cuda"] = "this build of PyTorch cannot use the GPU"
    if "NVIDIA" not in hardware.get("webgpu", "NVIDIA"):
        missing["webgpu"] = f"WebGPU is not on CUDA's GPU, but on {hardware['webgpu']}"
    return {"system": platform.platform(), "hardware": hardware, "versions": versions, "missing": missing}


if __name__ == "__main__":
    print(json.dumps(survey()))
