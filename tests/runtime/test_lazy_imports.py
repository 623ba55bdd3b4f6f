"""A first call imports only what it needs, and nothing shows that."""

import subprocess
import sys

import pytest

import lanewise as lw


def printed(tmp_path, source):
    script = tmp_path / "script.py"
    script.write_text(f"import sys\nimport numpy as np\nimport lanewise as lw\n{source}")
    return subprocess.check_output([sys.executable, script], text=True).strip()


@pytest.mark.parametrize("package", [lw, lw.ops])
def test_every_public_name_is_there(package):
    assert set(package.__all__) <= set(dir(package))
    assert all(hasattr(package, name) for name in package.__all__)
    assert not hasattr(package, "nothing")


def test_importing_leaves_out_what_a_kernel_does_not_need(tmp_path):
    heavy = {
        f"lanewise.{name}"
        for name in ("graph.functions.fuse", "ops.neural.activations", "testing", "ir.text", "passes")
    }
    assert printed(tmp_path, f"print({heavy | {'decimal', 'platformdirs'}} & set(sys.modules))") == "set()"


def test_the_registry_is_whole_before_any_op_is_used(tmp_path):
    library = [id for id in lw.registry if id.startswith("lanewise.")]
    assert printed(tmp_path, "print(*lw.registry)").split() == library
    assert len(library) == len(lw.ops.__all__) + 2  # And the two building blocks.


def test_math_applies_to_arrays_before_anything_else_is_used(tmp_path):
    assert printed(tmp_path, "print(lw.sqrt(np.array([4.0, 9.0])))") == "[2. 3.]"


@pytest.mark.sample(0)
def test_numpy_functions_are_traced_before_any_op_is_used(tmp_path):
    assert printed(tmp_path, "print(lw.fuse(lambda x: np.sum(x))(np.arange(4)))") == "6"
    assert printed(tmp_path, "print(lw.fuse(lambda x: x.max())(np.arange(4)))") == "3"
