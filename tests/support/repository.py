"""The files beside the package: docs, examples and tools."""

import importlib.util
from pathlib import Path

ROOT = Path(__file__).parents[2]


def load_example(name):
    """A new module each time, without running its `main`."""
    spec = importlib.util.spec_from_file_location(name, ROOT / "examples" / f"{name}.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
