"""One call, with its values flattened and classified."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from lanewise.backends.interface import Backend
from lanewise.runtime import backends
from lanewise.runtime.call.arguments import Arguments
from lanewise.runtime.call.signature import ArrayKind, Kind, Signature, key_of


class Call:
    """`values` has one for each parameter. The run-time ones are numbered in order, and then come those of `out`."""

    arguments_type = Arguments

    def __init__(self, signature: Signature, values: tuple[Any, ...], out: Any = None, backend: str | None = None):
        self.signature, self.values, self.out, self.backend_name = signature, values, out, backend
        self.arguments = self.arguments_type()
        self.kinds = signature.classify(values, self.arguments)
        self._count = len(self.arguments.values)
        if out is not None:
            self.arguments.add_outs(out)

    @property
    def backend(self) -> Backend:
        return backends.choose(self.arguments.device, self.backend_name)

    def again(self) -> Call:
        """The same call, without the arrays that have been added since."""
        return type(self)(self.signature, self.values, self.out, self.backend_name)

    def key(self) -> Hashable:
        """Equal for calls in which a function that looks at no element sees the same."""
        arguments = self.arguments
        views = {
            k: (library.class_of(array), arguments.view(k))
            for k, (library, array) in arguments.arrays.items()
            if k < self._count
        }
        # Without axes, what is read-only may be a scalar.
        layouts = tuple((kind, view.shape or view.writable, view.strides) for kind, view in views.values())
        classes = tuple(arguments.scalar_classes.values())
        return key_of(self.kinds), layouts, classes, len(arguments.outs), type(arguments.library), arguments.device

    def with_out(self) -> tuple[tuple[Any, ...], tuple[Kind, ...]]:
        """The values and kinds as the dispatch cache gets them."""
        if self.out is None:
            return self.values, self.kinds
        outs = tuple(ArrayKind(view.dtype, len(view.shape)) for view in map(self.arguments.view, self.arguments.outs))
        return (*self.values, self.out), (*self.kinds, outs if isinstance(self.out, tuple) else outs[0])
