"""Which of NumPy's functions can be traced, and what stands in for each. The table in the docs is made from this."""

from __future__ import annotations

import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Flag, auto
from typing import Any, NamedTuple, TypeVar

import numpy as np

from lanewise.numpy_api import spellings

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)

_FAMILIES = "making shapes joining picking writing ufuncs pointwise reductions statistics ordering products calculus"
_FAMILIES += " complex_numbers"


class Form(Flag):
    """What a function takes and gives."""

    NEW = 0
    """It takes values, and gives new arrays, or scalars where they have no axes."""
    ARRAY = auto()
    """A result is an array even if it has no axes."""
    VIEW = auto()
    """Its results share the first argument's memory, where strides allow."""
    MAP = auto()
    """It works element by element, on operands that broadcast."""
    REDUCTION = auto()
    """It takes `axis`, `keepdims` and `where`."""
    HANDLES = auto()
    """It copies or writes, and so takes and gives the arrays themselves, and not their values."""


class Entry(NamedTuple):
    name: str
    family: str
    stand_in: Function
    form: Form


_ENTRIES: dict[Any, Entry] = {}
signature_of = functools.cache(inspect.signature)


@dataclass(frozen=True)
class Family:
    title: str
    form: Form = Form.NEW
    """That of its functions, unless they say otherwise."""

    def __call__(self, *functions: Any, form: Form | None = None) -> Callable[[F], F]:
        """Register a stand-in. A string is a name in `np`, which an older NumPy may lack."""

        def decorate(stand_in: F) -> F:
            for each in functions:
                if (function := getattr(np, each, None) if isinstance(each, str) else each) is not None:
                    _ENTRIES[function] = Entry(
                        name_of(function), self.title, stand_in, self.form if form is None else form
                    )
            return stand_in

        return decorate


def name_of(function: Any) -> str:
    """Without `np.`. One of SciPy's ufuncs has its module."""
    name, owner = str(getattr(function, "__name__", function)), getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        return f"{name_of(owner)}.{name}"
    if isinstance(function, np.ufunc) and getattr(np, name, None) is not function:
        special = getattr(sys.modules.get("scipy.special"), "__dict__", {})  # A ufunc does not know its module.
        if aliases := [alias for alias, each in special.items() if each is function]:
            return f"scipy.special.{name if name in aliases else aliases[0]}"
    if owner is np.r_ or owner is np.c_:
        return "r_" if owner is np.r_ else "c_"
    module = str(getattr(function, "__module__", ""))
    return f"{module[6:]}.{name}" if module.startswith("numpy.") and "._" not in module else name


@functools.cache
def entries() -> Mapping[Any, Entry]:
    for family in _FAMILIES.split():
        importlib.import_module(f"{__package__}.{family}")
    return _ENTRIES


def entry_of(function: Any) -> Entry:
    if (entry := entries().get(function)) is None:
        raise spellings.missing(name_of(function))
    return entry


def with_keywords(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[Sequence[Any], dict[str, Any]]:
    """`out` and the arguments after it by keyword, as the stand-ins take them."""
    first, names = _from_out(function)
    return args[:first] if len(args) <= first + len(names) else args, dict(
        zip(names, args[first:], strict=False), **kwargs
    )


@functools.cache
def _from_out(function: Any) -> tuple[int, list[str]]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # An older NumPy does not say.
        return 0, []
    names = [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    return (names.index("out"), names[names.index("out") :]) if "out" in names else (0, [])


def call(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """An argument that the stand-in lacks is refused by name."""
    name, _, stand_in, _ = entry_of(function)
    try:
        signature_of(stand_in).bind(*args, **kwargs)
    except TypeError as error:
        message = f"This call of NumPy's `{name}` cannot be traced: {error}."
        if fix := spellings.of_keywords(kwargs):
            raise spellings.refusal(message, fix) from None
        plain = inspect.Signature([p.replace(annotation=p.empty) for p in signature_of(stand_in).parameters.values()])
        raise spellings.Unsupported(message, f"call it as `np.{name}{plain}`.") from None
    return stand_in(*args, **kwargs)
