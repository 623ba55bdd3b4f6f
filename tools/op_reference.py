"""Write docs/ops.md from the registry: `python tools/op_reference.py`."""

import inspect
from dataclasses import replace
from pathlib import Path

import lanewise as lw
from lanewise import ops
from lanewise.graph.elementwise import Elementwise

PAGE = Path(__file__).parents[1] / "docs" / "ops.md"

INTRODUCTION = """\
# The library

<!-- tools/op_reference.py writes this page from the registry. -->

`lanewise.ops` follows NumPy where NumPy has the function, and PyTorch otherwise. An op takes any strides, empty arrays
and `backend=`. One that makes arrays also takes `out=`. The first three families fuse inside `@lw.fuse`.

```python
import numpy as np
from lanewise import ops

x = np.array([[1, 2, 3], [4, 5, 9]], np.float32)
assert ops.mean(x, axis=1).tolist() == [2, 6]
assert ops.reduce(lambda a, b: a * b, x, 1.0, axis=0).tolist() == [4, 10, 27]
```

f16 and bf16 are computed in f32 and rounded once. A sum of squares overflows where it would in f32, which for bf16 and
f32 is at magnitudes near 1e19.

A tolerance is a bound from an error analysis, in units in the last place (ULP) of the result, against an oracle that
computes in f64. "Scaled" means that where terms cancel or underflow, the ULPs are those of the terms. Integer results
are exact. `lanewise conform` checks each op's tolerance, laws and known answers on this machine.
"""

FAMILIES = {
    "Activations": "These broadcast, work on floats, and can be called on scalars inside a kernel.",
    "Reductions": "`axis` is an integer, a tuple of them, or None for all axes.",
    "Neural": "These work on floats, unless they say otherwise.",
    "Parallel": "`gather` fuses. The others run kernels of their own inside `@lw.fuse`, unless they work in place or\n"
    "their data decides a result's shape. An op that waits for its device cannot be captured in a CUDA graph.",
    "Bytes": "`data` is bytes, a memoryview, an mmap or a u8 array, of any length, read in row-major order. These\n"
    "wait for their device, and do not fuse. [examples/search.py](../examples/search.py) searches a folder with them.\n"
    "\nSome read aligned 4-byte words, and so up to 3 bytes on either side of the data. No result depends on those\n"
    "bytes, and the read cannot fault, but a memory checker may report it.",
    "Graphs": "These take a matrix in compressed sparse rows, and refuse a malformed one. They have no gradient.",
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
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(render(), "utf-8")
