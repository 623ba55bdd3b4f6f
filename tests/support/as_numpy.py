"""Runs one function's text as a kernel and as plain NumPy code, and compares what it leaves in its arrays."""

import textwrap
from types import SimpleNamespace

import numpy as np
from support.sources import define

import lanewise as lw

_NUMPY = SimpleNamespace(
    vector=lambda *items: np.array(items[0] if np.ndim(items[0]) else items),
    matrix=lambda *rows: np.array(rows),
    local=lambda dtype, shape: np.zeros(shape, dtype),
    shared=lambda dtype, shape: np.zeros(shape, dtype),
    func=lambda function: function,
    kernel=lambda **options: lambda function: function,
    unroll=lambda items: items,
    select=np.where,
    det=np.linalg.det,
    svd=np.linalg.svd,
    inverse=np.linalg.inv,
    norm=np.linalg.norm,
    normalize=lambda v: v / np.linalg.norm(v),
    eye=lambda n, dtype=float: np.eye(n, dtype=dtype),
    **{name: getattr(np, name) for name in "outer trace cross diag dot sqrt exp maximum".split()},
)


def both(body, names, helpers=""):
    text = f"{textwrap.dedent(helpers)}\n@lw.kernel(workgroup_size=1)\ndef run({', '.join(names)}):\n"
    text += textwrap.indent(textwrap.dedent(body).strip("\n"), "    ") + "\n"
    return define(text, lw=lw)["run"], define(text, lw=_NUMPY)["run"]


def agree(pair, backend, tolerance=0.0, **arguments):
    ours, theirs = ({name: np.copy(x) if np.ndim(x) else x for name, x in arguments.items()} for _ in range(2))
    pair[0](**ours, grid=1, backend=backend)
    pair[1](**theirs)
    for name in arguments:
        np.testing.assert_allclose(ours[name], theirs[name], rtol=tolerance, atol=tolerance, err_msg=name)


def check(body, backend, helpers="", tolerance=0.0, **arguments):
    agree(both(body, arguments, helpers), backend, tolerance, **arguments)
