"""The registry of ops."""

from __future__ import annotations

import difflib
import importlib
import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from lanewise import ops
from lanewise.errors import ArgumentError
from lanewise.graph.functions.elementwise import Elementwise
from lanewise.ir.types import FLOATS
from lanewise.ops.catalog.entries import Case, Inputs, OpEntry, Tolerance
from lanewise.ops.catalog.inputs import ElementwiseInputs
from lanewise.ops.catalog.laws import Law

_entries: dict[str, OpEntry] = {}
_EXACT = Tolerance()
_OWN_TIERS = ("library", "primitive")


def _all_entries() -> dict[str, OpEntry]:
    """The library's modules register their ops when they are imported, which nothing may have needed yet."""
    for name in ops.__all__:
        getattr(ops, name)
    importlib.import_module("lanewise.ops.catalog.blocks")
    return _entries


class _NoSuchOp(ArgumentError, KeyError):
    """`in` and `get` still work."""


class _Registry(Mapping[str, OpEntry]):
    """Every op by its id. It is read-only: `lw.register` adds to it.

    >>> lw.registry["lanewise.nn.residual_add"].signature
    '(residual, branch)'
    """

    def __getitem__(self, id: str) -> OpEntry:
        entries = _all_entries()
        if isinstance(id, str) and id in entries:
            return entries[id]
        by_name = {known.rpartition(".")[2]: known for known in entries}
        close = difflib.get_close_matches(str(id).rpartition(".")[2], by_name, n=1)
        raise _NoSuchOp(
            f"No op is registered as {id!r}.",
            f"did you mean {by_name[close[0]]!r}?" if close else "pass one of the ids in lw.registry.",
        )

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(_all_entries()))

    def __len__(self) -> int:
        return len(_all_entries())

    def __repr__(self) -> str:
        return repr(dict(self))


registry: Mapping[str, OpEntry] = _Registry()
"""Every op by its id. It is read-only: `lw.register` adds to it.

>>> lw.registry["lanewise.nn.residual_add"].signature
'(residual, branch)'
"""


def register(
    id: str,
    function: Callable[..., Any],
    *,
    oracle: Callable[..., Any],
    cases: Iterable[Case] = (),
    inputs: Inputs | None = None,
    tolerance: Tolerance = _EXACT,
    laws: Iterable[Law] = (),
    updates: Iterable[int] = (),
    version: int = 1,
    tier: str = "user",
    category: str | None = None,
    replace: bool = False,
) -> OpEntry:
    """Add an op to `lw.registry`, so that `lw.conform` and `lanewise conform` test it.

    id: dotted names. The last but one is the default `category`.
    function: the op. It takes `backend=`, and returns an array or a tuple of them.
    oracle: gives the right results, in the right dtypes, for the same arguments as NumPy arrays. It shares no
        code with the op, and changes no argument.
    cases: known answers. They test the oracle too.
    inputs: takes a `numpy.random.Generator`, and yields the cases on which to compare the op with the oracle.
        For a `@lw.elementwise` function the default is `ElementwiseInputs` over the four float types.
    updates: the positions of the arguments that the op writes in place. Those are then its results.
    version: goes up when the op's meaning changes.
    tier: "library" and "primitive" are Lanewise's own array functions and building blocks.
    replace: allows an id that is taken, as when a notebook cell runs again.

    >>> @lw.elementwise
    ... def square(x):
    ...     return x * x
    >>> case = lw.Case((np.array([-3.0]),), expected=np.array([9.0]))
    >>> lw.register("example.math.square", square, oracle=lw.f64_oracle(np.square), cases=[case], replace=True)
    <op example.math.square(x), version 1>
    """
    if not isinstance(id, str) or not re.fullmatch(r"\w+(\.\w+)+", id):
        raise ArgumentError(f"{id!r} is not an op id.", 'use dotted names, such as "mypackage.nn.mish".')
    if id in (_entries if tier in _OWN_TIERS else _all_entries()) and not replace:
        raise ArgumentError(f"The op {id} is registered already.", "choose another id, or pass replace=True.")
    for name, value in (("function", function), ("oracle", oracle), ("inputs", inputs)):
        if not callable(value) and (name != "inputs" or value is not None):
            raise ArgumentError(f"The {name} of {id} is {value!r}, which cannot be called.", "pass a function.")
    if not isinstance(tolerance, Tolerance):
        raise ArgumentError(f"The tolerance of {id} is {tolerance!r}.", "pass one such as lw.Tolerance(ulps=4).")
    known = _all_of(Case, cases, f"cases of {id}")
    if any(case.expected is None for case in known):
        raise ArgumentError(
            f"A known answer of {id} has no expected value.", "give it one, or yield the case from `inputs`."
        )
    if inputs is None and isinstance(function, Elementwise):
        parameters = inspect.signature(function).parameters.values()
        required = [p for p in parameters if p.default is p.empty and p.kind is not p.KEYWORD_ONLY]
        inputs = ElementwiseInputs(*[FLOATS] * len(required))
    if inputs is None and not known:
        raise ArgumentError(f"There is nothing to test {id} on.", "pass `cases`, `inputs` or both.")
    entry = _entries[id] = OpEntry(
        id=id,
        function=function,
        oracle=oracle,
        cases=known,
        inputs=inputs,
        tolerance=tolerance,
        laws=_all_of(Law, laws, f"laws of {id}"),
        updates=_all_of(int, updates, f"updates of {id}"),
        version=version,
        tier=tier,
        category=category or id.split(".")[-2],
    )
    return entry


def _all_of(kind: type, items: Any, description: str) -> tuple[Any, ...]:
    if isinstance(items, Iterable):
        items = tuple(items)
        if all(isinstance(item, kind) for item in items):
            return tuple(items)
    raise ArgumentError(f"The {description} are {items!r}.", f"pass a list of {kind.__name__} values.")
