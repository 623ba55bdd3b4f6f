"""A type checker accepts the examples as a user's files, and still sees real mistakes."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support.public import EXPORTS, examples_of

import lanewise as lw

ROOT = Path(__file__).parents[2]
IMPORTS = "import numpy as np\nimport lanewise as lw\nfrom lanewise import ops\n"
PYTHON_BLOCK = re.compile(r"^```python[^\n]*\n(.*?)^```", re.DOTALL | re.MULTILINE)

# Other libraries' types are beside the point, and slow to read. A page may reuse a name, as a notebook does.
SETTINGS = """\
[mypy]
check_untyped_defs = True
follow_imports = silent
allow_redefinition = True
[mypy-torch.*,jax.*,cupy.*,scipy.*,llvmlite.*,cuda.*,wgpu.*,ml_dtypes.*,triton.*,numba.*,cloudpickle.*]
follow_imports = skip
ignore_missing_imports = True
"""

USES = """
@lw.kernel(workgroup_size=(16, 16), math="fast")
def typed(x, out, flag: lw.comptime, gain: lw.f32 = 0.5, count: lw.index = 1) -> None:
    total: lw.i32 = 0
    i = lw.global_id() * 2 + lw.local_id(axis=1) // lw.SUBGROUP_SIZE
    for k in range(count):
        total += lw.i32(x[i + k] * gain) >> 1
    out[i] = lw.f32(total) if flag else -gain

x = np.zeros(4, lw.f32)
typed(x, x, True, grid=len(x), backend="cpu")
typed(x, x, flag=False, groups=(1, 1))
ops.softmax(x, axis=np.int64(0), out=x, backend="cpu").sum()
lw.exp(x, out=x, backend="cpu").sum()
values, indices = ops.top_k(x, 2)
names: list[str] = lw.backends()
faults: list[lw.Diagnostic] = lw.validate(typed.program(x, x, True))
"""

MISTAKES = [
    "lw.global_id(axes=0)",
    "lw.clamp(1, 2)",
    "lw.atomic_add(1, 2)",
    "lw.random_bits(1)",
    "lw.stop_gradient()",
    "lw.nothing",
    "lw.kernel(math='quick')",
    "ops.softmax(1, dim=0)",
    "ops.relu(1, backend=2)",
    "ops.crc32(b'').shape",
    "ops.nothing",
]


def script_of(page):
    """All but the Python is blanked, so that a finding has the page's own line number."""
    pieces = PYTHON_BLOCK.split(page.read_text("utf-8"))
    return "".join(piece if k % 2 else "\n" * (piece.count("\n") + 1) for k, piece in enumerate(pieces))


def users_files():
    files = {"uses": IMPORTS + USES, "mistakes": IMPORTS + "\n".join(MISTAKES)}
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        files[f"page_{page.stem}"] = script_of(page)
    # Numbered, since some file systems take `Kernel` for `kernel`.
    for number, test in enumerate(test for label in EXPORTS for test in examples_of(label)):
        files[f"example_{number}_{test.name}"] = IMPORTS + "".join(example.source for example in test.examples)
    return {re.sub(r"\W", "_", name) + ".py": text for name, text in files.items()}


@pytest.fixture(scope="module")
def findings(tmp_path_factory):
    pytest.importorskip("mypy")
    folder, files = tmp_path_factory.mktemp("user"), users_files()
    for name, text in {**files, "mypy.ini": SETTINGS}.items():
        (folder / name).write_text(text, "utf-8")
    done = subprocess.run(
        [sys.executable, "-m", "mypy", "--no-error-summary", f"--cache-dir={os.devnull}", *files],
        cwd=folder,
        env={**os.environ, "MYPYPATH": str(Path(lw.__file__).parents[1])},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1, done.stdout + done.stderr
    return [line for line in done.stdout.splitlines() if ": error: " in line]


def test_the_examples_are_accepted(findings):
    assert not (wrong := [line for line in findings if not line.startswith("mistakes.py")]), "\n".join(wrong)


def test_mistakes_are_seen(findings):
    lines = {int(line.split(":")[1]) for line in findings if line.startswith("mistakes.py")}
    assert [each for line, each in enumerate(MISTAKES, IMPORTS.count("\n") + 1) if line not in lines] == []
