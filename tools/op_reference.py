"""Write docs/ops.md, and the stub of `lanewise.ops` for editors, from the ops: `python tools/op_reference.py`."""

import inspect
import re
import textwrap
from dataclasses import replace
from pathlib import Path

import lanewise as lw
from lanewise import ops
from lanewise.graph.functions.elementwise import Elementwise

PAGE = Path(__file__).parents[1] / "docs" / "ops.md"
STUB = Path(__file__).parents[1] / "src" / "lanewise" / "ops" / "__init__.pyi"

INTRODUCTION = """\
# The library

<!-- tools/op_reference.py writes this page from the registry. -->

`lanewise.ops` has ready-made functions of arrays, which run on every backend. An op behaves like NumPy's function of
the same name, or like PyTorch's where NumPy has none. Every op accepts any strides, empty arrays and `backend=`. Those
that return arrays also take `out=`.

```python
import numpy as np
from lanewise import ops

x = np.array([[1, 2, 3], [4, 5, 9]], np.float32)
assert ops.mean(x, axis=1).tolist() == [2, 6]
assert ops.reduce(lambda a, b: a * b, x, 1.0, axis=0).tolist() == [4, 10, 27]
```

Inside `@lw.fuse`, the [activations](#activations), [reductions](#reductions) and [neural ops](#neural) fuse with the
code around them.

- 8- and 16-bit floats are computed in f32 and rounded once. f8e4m3 gives ±448 in place of an infinity.
- The norms, `std` and `adamw_step` give NaN if their sum of squares overflows. For bf16 and f32, that starts with
  elements near 1e19.
- An index outside its array raises `lw.BoundsError`, and so does a negative one. On a GPU, the error comes from
  [a later call or wait](debugging.md#errors-at-run-time).

Each entry ends with what `lanewise conform` checks on your machine:

- The **tolerance** is the greatest error allowed for each dtype, against a reference that computes in f64. It is in
  units in the last place (ULP) of the result. "Scaled" means that where terms cancel or underflow, the error is
  measured in ULPs of the terms instead. 8-bit floats have f16's number of ULPs, and integer results are exact.
- The **laws** hold exactly. For example, `bounded(0, 1)` says that no result is outside that range, and `odd(1)` that
  negating argument 1 (counting from 0) negates the result.
"""

ENDING = """\
## Testing an op of your own

Register a function with a reference implementation, and `lw.conform` tests it in the same way as the library's ops.
For an elementwise function it makes the inputs itself. `help(lw.register)` has the other options.

```python
import lanewise as lw


@lw.elementwise
def cube(x):
    return x * x * x


lw.register("example.math.cube", cube, oracle=lw.f64_oracle(lambda x: x**3), tolerance=lw.Tolerance(2))
assert lw.conform("example.math.cube", backend="reference").passed
```
"""

FAMILIES = {
    "Activations": "These take floats and broadcast. A kernel can also call them on single numbers.",
    "Reductions": "`axis` is an integer, a tuple of them, or None for all axes.",
    "Neural": "These take floats, unless they say otherwise.",
    "Parallel": "Inside `@lw.fuse`, `gather` fuses with the code around it. The others run as separate kernels there,\n"
    "except that an op cannot be traced if it works in place, or if its data decides the shape of its result.\n"
    "An op that waits for its device cannot be captured in a CUDA graph.",
    "Bytes": "`data` is bytes, a memoryview, an mmap or a u8 array, of any length, read in row-major order. These ops\n"
    "wait for their device, and do not fuse. [examples/search.py](../examples/search.py) searches a folder with them.\n"
    "\nSome read aligned 4-byte words, and so up to 3 bytes on either side of the data. No result depends on those\n"
    "bytes, and the read cannot fault, but a memory checker may report it.",
    "Graphs": "These take a sparse matrix in CSR format, and refuse a malformed one. They have no gradient.",
}


def family(entry: lw.OpEntry) -> str:
    if isinstance(entry.function, Elementwise):
        return "Activations"
    return {"reduce": "Reductions", "nn": "Neural", "parallel": "Parallel", "bytes": "Bytes", "graphs": "Graphs"}[
        entry.category
    ]


def section(entry: lw.OpEntry) -> str:
    name = entry.id.rpartition(".")[2]
    op, signature = getattr(ops, name), entry.signature
    if isinstance(op, type):  # Its entry is a function that exercises it.
        signature = replace(entry, function=op).signature
    laws = f" Laws: {', '.join(f'`{law}`' for law in entry.laws)}." if entry.laws else ""
    # Outside code spans, Markdown would read a formula's stars as emphasis.
    spans = (inspect.getdoc(op) or "").partition("\n\n>>>")[0].split("`")
    text = "`".join(span if k % 2 else span.replace("*", r"\*") for k, span in enumerate(spans))
    return f"### `{name}{signature}`\n\n{text}\n\nTolerance: {entry.tolerance}.{laws}\n"


def render() -> str:
    entries = [
        entry
        for id, entry in sorted(lw.registry.items())
        if entry.tier == "library" and id.rpartition(".")[2] in ops.__all__
    ]
    parts = [INTRODUCTION]
    for title, remark in FAMILIES.items():
        parts += [f"## {title}\n\n{remark}\n", *(section(entry) for entry in entries if family(entry) == title)]
    return "\n".join([*parts, ENDING])


STUB_IMPORTS = """\
# tools/op_reference.py writes this file. A decorator cannot tell a type checker that it adds `out` and `backend`.
# fmt: off
# ruff: noqa

from typing import Any, SupportsIndex
"""


def as_users_see(annotation: str) -> str:
    """Inside an op an array is traced or is part of a workspace, but its caller passes any library's."""
    return re.sub(r"\b(Traced|WorkArray|lw\.Value|lw\.comptime|lw\.u64)\b", "Any", annotation).replace(
        "Any | None", "Any"
    )


def stub_parameters(op, gives_arrays: bool) -> list[str]:
    own = [each for each in inspect.signature(op).parameters.values() if each.name not in ("out", "backend")]

    def spelled(each: inspect.Parameter) -> str:
        annotation = re.sub(r"\bint\b", "SupportsIndex", as_users_see(each.annotation))  # NumPy's integers too.
        return f"{each.name}: {annotation}" + ("" if each.default is each.empty else f" = {each.default!r}")

    return [
        *(spelled(each) for each in own if each.kind is not each.KEYWORD_ONLY),
        "*",
        *(spelled(each) for each in own if each.kind is each.KEYWORD_ONLY),
        *["out: Any = None"] * gives_arrays,
        "backend: str | None = None",
    ]


def stub_of(name: str) -> str:
    op = getattr(ops, name)
    if isinstance(op, type):
        return f"from {op.__module__} import {name} as {name}"
    result = as_users_see(inspect.unwrap(op).__annotations__["return"])
    parameters = ", ".join(stub_parameters(op, gives_arrays=result not in ("int", "None")))
    return f"def {name}({parameters}) -> {result}:\n" + textwrap.indent(f'r"""{inspect.getdoc(op)}"""', "    ")


def render_stub() -> str:
    return "\n".join([f'"""{ops.__doc__}"""\n', STUB_IMPORTS, *map(stub_of, ops.__all__), f"__all__ = {ops.__all__}\n"])


if __name__ == "__main__":
    STUB.write_text(render_stub(), "utf-8")
    PAGE.write_text(render(), "utf-8")
