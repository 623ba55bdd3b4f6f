"""A call as text that an exported program can hold, and the way back to that call in any process.

The text has the call's plain values, the kind and name of each other object, and a digest of them all. Reading it
imports and runs nothing that it names: it looks among the objects that the process has.
"""

from __future__ import annotations

import gc
import itertools
import json
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from lanewise import ops
from lanewise.errors import ArgumentError
from lanewise.graph.functions.array_math import over_arrays
from lanewise.graph.functions.custom import CustomVjp
from lanewise.graph.functions.routines import TraceableRoutine
from lanewise.interop.content import digest_of
from lanewise.ir import DType
from lanewise.ir.types import BY_NUMPY_NAME
from lanewise.numpy_api.math import FUNCTIONS

_MOST_TRIES = 4096


def text_of(title: str, tree: Any, details: Any) -> str:
    """`tree` has the function and its compile-time values. `details` are plain, and no part of the digest."""
    objects: list[Any] = []
    encoded = _encoded(tree, objects), _encoded(details, objects), list(map(_label, objects))
    return f"{title} {digest_of(tree)} {json.dumps(encoded, separators=(',', ':'))}"


def is_saved(text: str) -> bool:
    return text.endswith("]]") and " [[" in text


def _parts(text: str) -> tuple[str, str, Any]:
    head, _, rest = text.partition(" [[")
    title, _, digest = head.rpartition(" ")
    return title, digest, json.loads(f"[[{rest}")


def require_same(text: str, tree: Any) -> None:
    title, digest, _ = _parts(text)
    if digest_of(tree) != digest:
        raise ArgumentError(
            f"`{title}`, or something that it reads, has changed since this program was exported.",
            "export the program again, or pass what changes as an argument.",
        )


def read(text: str) -> tuple[Any, Any]:
    """The tree and the details."""
    title, digest, (tree, details, labels) = _parts(text)
    candidates = [{id(each): each for each in _candidates(*label)}.values() for label in labels]
    for objects in itertools.islice(itertools.product(*candidates), _MOST_TRIES):
        try:
            found, rest = _decoded(tree, objects), _decoded(details, objects)
        except (AttributeError, TypeError):  # A class only shares its name with the named tuple.
            continue
        if digest_of(found) == digest:
            return found, rest
    missing = [name or kind for (kind, name, _), each in zip(labels, candidates, strict=True) if not each]
    why = f"has no `{missing[0]}`" if missing else "has none with the same code, and the same values for it to read"
    raise ArgumentError(
        f"The program calls the Lanewise function `{title}`, and this process {why}.",
        "import the code that defines it, as it was at the export, under the same version of Python. For a method, "
        "make its object too. Or export the program again.",
    )


def _encoded(value: Any, objects: list[Any]) -> Any:
    kind = type(value)
    if value is None or kind in (bool, int, str):
        return value
    if kind in (float, complex):
        return [kind.__name__, repr(value)]
    if kind in (tuple, list, slice):
        items = (value.start, value.stop, value.step) if kind is slice else value
        return [kind.__name__, *(_encoded(each, objects) for each in items)]
    if kind is dict:
        return ["dict", *(_encoded(pair, objects) for pair in value.items())]
    if isinstance(value, tuple) and hasattr(kind, "_make"):
        return ["named", *(_encoded(each, objects) for each in (kind, *value))]
    if kind is torch.Size:
        return ["size", *value]
    if kind is torch.dtype:
        return ["torch", str(value).removeprefix("torch.")]
    if isinstance(value, DType) and BY_NUMPY_NAME.get(value.numpy.name) is value:
        return ["lw", value.numpy.name]
    if isinstance(value, np.dtype) and value.name in BY_NUMPY_NAME:
        return ["dtype", value.name]
    if isinstance(value, np.generic | np.ndarray) and value.dtype.name in BY_NUMPY_NAME and value.dtype.isnative:
        return ["numpy", value.dtype.name, value.tobytes().hex(), kind is np.ndarray, *value.shape]
    objects.append(value)
    return ["object", len(objects) - 1]


def _decoded(value: Any, objects: Sequence[Any]) -> Any:
    if not isinstance(value, list):
        return value
    kind, *items = (_decoded(each, objects) for each in value)
    if kind == "numpy":
        array = np.frombuffer(bytearray.fromhex(items[1]), BY_NUMPY_NAME[items[0]].numpy).reshape(items[3:])
        return array if items[2] else array[()]
    makers = {
        "float": lambda: float(items[0]),
        "complex": lambda: complex(items[0]),
        "tuple": lambda: tuple(items),
        "list": lambda: items,
        "slice": lambda: slice(*items),
        "dict": lambda: dict(items),
        "named": lambda: items[0]._make(items[1:]),
        "size": lambda: torch.Size(items),
        "torch": lambda: vars(torch)[items[0]],
        "lw": lambda: BY_NUMPY_NAME[items[0]],
        "dtype": lambda: BY_NUMPY_NAME[items[0]].numpy,
        "object": lambda: objects[items[0]],
    }
    return makers[kind]()  # type: ignore[no-untyped-call]


def _label(value: Any) -> tuple[str, str, str]:
    name = getattr(value, "__name__", "")
    return type(value).__qualname__, name if isinstance(name, str) else "", str(getattr(value, "__module__", ""))


def _candidates(kind: str, name: str, module: str) -> Iterator[Any]:
    """The library makes some of its functions only when they are first needed, and `gc.freeze` may hide them."""
    if name in FUNCTIONS and kind == "Elementwise":
        yield over_arrays(FUNCTIONS[name])
    if name in ops.__all__ and isinstance(op := getattr(ops, name), TraceableRoutine):
        yield op._fused
    # The collector lists neither what is written in C nor what is frozen, so look among every module's names too.
    known = vars(sys.modules.get(module) or ops).get(name)
    named = gc.get_referents(*gc.get_referents(*sys.modules.values()))
    for each in (known, *named, *gc.get_objects()):
        if type(each) is CustomVjp and each.__name__ == name and kind == "Fused":
            yield each.fused
        elif type(each).__qualname__ == kind and _label(each)[1] == name:
            yield each
