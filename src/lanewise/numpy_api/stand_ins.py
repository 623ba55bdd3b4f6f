"""What a fused function gets in place of an array or a number: the part that all of them share."""

from __future__ import annotations

import inspect
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, TypeVar

import numpy as np

from lanewise.errors import ArgumentError, Error, argument_error_and
from lanewise.graph.trace.operands import Handle
from lanewise.graph.trace.traced import Traced
from lanewise.graph.trace.tracing import noted
from lanewise.numpy_api import spellings
from lanewise.numpy_api.control.scopes import Unknown, context
from lanewise.numpy_api.spellings import refusal
from lanewise.runtime.arrays import NUMPY, declare_library
from lanewise.runtime.arrays.library import Library
from lanewise.runtime.arrays.own import OWN
from lanewise.runtime.arrays.pytorch import PyTorch
from lanewise.runtime.call.signature import Symbolic

_Answer = TypeVar("_Answer")
_OPERATORS = "add sub mul div floordiv remainder pow matmul and or xor lshift rshift lt le gt ge eq ne".split()
_NoAttribute = argument_error_and(AttributeError)
"""`hasattr` still works."""


class Plain(NamedTuple):
    """What the plain function would have."""

    type: Any
    library: Library = NUMPY

    @property
    def is_tensor(self) -> bool:
        return isinstance(self.library, PyTorch)

    @property
    def has_scalars(self) -> bool:
        """Whether a result with no axes is a NumPy scalar, which is a copy and cannot change."""
        return self.library is NUMPY or self.library is OWN

    @property
    def derived(self) -> Plain:
        """What the plain function would have for an array that is computed from this one."""
        if isinstance(self.library, PyTorch):
            return Plain(self.library.torch.Tensor, self.library)
        return self if self.library.precedence > 1 else NDARRAY


NDARRAY = Plain(np.ndarray)
UNTRACED = "code that is not traced, such as another library or a kernel that captures it"


class StandIn(Handle):
    """`isinstance` says of it what it would say in the plain function."""

    __array_priority__ = 1000
    _plain: Plain

    def __init_subclass__(cls) -> None:
        declare_library(cls, None)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return self._plain.type

    def __hash__(self) -> int:
        if self._plain.type in (int, float, bool):
            return hash(self._known())
        raise refusal(
            f"{self!r} cannot be hashed, as a set or the key of a dict needs.",
            "keep traced arrays in a list, or as the values of a dict.",
        )

    def _known(self, by: str | None = None) -> Any:
        """The plain function's value, if no array of the call decides it. `by` names what may compute with it."""
        x = self.__lanewise_read__()
        try:
            value = context().value_of(x) if by is None else context().taken(x, by)
        except Unknown as error:
            raise noted(error) from None
        return self._plain.type(value) if issubclass(self._plain.type, np.generic) else value

    def __bool__(self) -> bool:
        try:
            return bool(self._known())
        except Unknown:
            raise refusal(
                f"Python needs the truth of {self!r} here, which is not known until the kernels run.",
                "test it with `if` or `while` in a function whose source Python has kept, as in a file or a notebook. "
                "A function that is sent to a worker takes its source along only under `@lw.fuse`. "
                "In a comprehension or a generator, use `np.where`.",
            ) from None

    def __index__(self) -> int:
        return operator.index(self._known())

    def __int__(self) -> int:
        return int(self._known())

    def __float__(self) -> float:
        return float(self._known(UNTRACED))

    def __complex__(self) -> complex:
        return complex(self._known(UNTRACED))

    def __round__(self, digits: int | None = None) -> Any:
        return round(self._known(), digits)

    def __trunc__(self) -> int:
        return operator.index(math.trunc(self._known()))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._known("`pickle`").__reduce_ex__(protocol)

    def __format__(self, spec: str) -> str:
        return format(self._known(), spec) if spec or self._plain.type in (int, float, bool) else repr(self)

    def __repr__(self) -> str:
        return repr(self.__lanewise_read__())

    def __lanewise_read__(self) -> Traced:
        raise NotImplementedError

    def __lanewise_launch__(self, kernel: Any, values: Sequence[Any], options: Mapping[str, Any]) -> None:
        from lanewise.numpy_api.launching import launch  # It builds on this module.

        launch(kernel, values, options)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> NoReturn:
        name = getattr(function, "__name__", "operator")
        name = function.__self__.__name__ if name in ("__get__", "__set__") else name
        if name.startswith("__i") or (name.endswith("_") and not name.endswith("__")) or name == "__setitem__":
            if not isinstance(args[0], StandIn):
                # Not a `TypeError`, after which Python would turn `a += b` into `a = a + b`.
                raise noted(Error(*spellings.real_target_error().args))
        if args and isinstance(args[0], StandIn) and getattr(args[0]._plain.type, name, None) is not None:
            if not callable(member := getattr(args[0]._plain.type, name)) or member is function:
                raise refusal(f"A traced array has no `{name}`.", spellings.of_attribute(name))
        # This is a `TypeError` too, so a tensor's operators give way to the reflected ones here.
        is_operator = name.strip("_") in _OPERATORS and not isinstance(args[0], StandIn)
        raise (ArgumentError if is_operator else refusal)(f"PyTorch's `{name}` cannot be traced.", spellings.USE_OURS)

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            # `hasattr` must not deny what the plain function's value has.
            is_lacking = not name.startswith("_") and hasattr(self._plain.type, name)
            what = "number" if self._plain.type in (int, float, complex, bool) else "array"
            fix = "convert it with `lw.f32(x)` or the like." if what == "number" else spellings.of_attribute(name)
            raise (refusal if is_lacking else _NoAttribute)(f"A traced {what} has no `{name}`.", fix)


def classes_of(value: Any) -> frozenset[type]:
    """Those that the plain function's value may have. There are several where a computed number has chosen it."""
    if not issubclass(type(value), Symbolic):
        return frozenset([type(value)])
    return inspect.getattr_static(value, "_classes", None) or frozenset([value.__class__])


def one_answer(value: Any, question: Callable[[type], _Answer]) -> _Answer:
    """To a question about a value's class."""
    answer, *others = set(map(question, classes_of(value)))
    if others:
        names = " or ".join(sorted(each.__name__ for each in classes_of(value)))
        raise refusal(
            f"A value's class is asked for, and a computed number decides whether it is {names}.",
            "give it one type every way, or keep a flag that says which way was taken.",
        )
    return answer
