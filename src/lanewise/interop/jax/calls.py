"""A call on tracers as one operation of JAX, whose gradient is the function's own backward pass."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import FunctionType
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.tree_util import Partial

from lanewise.errors import ArgumentError
from lanewise.export.statuses import NeedsPython
from lanewise.graph.functions.function import ArrayFunction
from lanewise.graph.grad.tape import Input, Record, Taped
from lanewise.interop.ahead import Ahead, as_array_function, on_host
from lanewise.interop.jax import operation
from lanewise.interop.jax.lowering import Operation
from lanewise.interop.jax.narrowing import CAPTURED, Narrowed, captured_paths
from lanewise.interop.jax.values import Held, blank, carried, held, is_wide
from lanewise.ir.types import bool_, index
from lanewise.numpy_api.outputs import as_items, as_number
from lanewise.runtime.call.signature import Signature
from lanewise.runtime.call.trees import Path, flatten, item_at, leaves, unflatten

_SAMPLES = {"b": True, "i": 1, "u": 1, "f": 1.0}


def call(function: Any, values: tuple[Any, ...], out: Any, backend: str | None) -> Any:
    if out is not None:
        raise ArgumentError(
            f"`{function.__name__}` was given `out=` under a transform of JAX, whose arrays are never written.",
            "leave out `out=`, and use the result.",
        )
    function = as_array_function(function)
    # The results of `lw.vjp`'s forward half go back to its backward half, which needs their own types.
    staged = _Call(function if isinstance(function, Taped) else Narrowed.of(function), held(values), {}, backend)
    outputs = staged.ahead.outputs
    if any(is_wide(each.node.type.concrete) for each in outputs.values()):
        raise ArgumentError(
            f"`lw.vjp` of `{function.__name__}` has 64-bit values, which JAX would narrow.", "use `jax.vjp`."
        )
    results = (_finished(x.finish, array) for x, array in zip(outputs.values(), staged.run(), strict=True))
    return unflatten(staged.ahead.trace.results, outputs, results)


def _finished(finish: Any, array: Any) -> Any:
    """A computed number stays an array, as it would in JAX."""
    kind = getattr(finish, "func", finish)
    if kind in (None, as_number, as_items):
        return list(array) if kind is as_items else array
    if not isinstance(finish, FunctionType):
        raise ArgumentError(
            "A result whose length or text is computed cannot be traced by JAX.", "return arrays of fixed shapes."
        )
    return finish(array)


class _WithNumbers(Signature):
    """The `numbers` are known only at run time, even if they are integers."""

    numbers: Sequence[str] = ()
    fixes_floats = False
    """Whether the other floats are compile-time values."""

    def _role(self, name: str, value: Any, pin: Any) -> Any:
        role = super()._role(name, value, pin)
        if self.fixes_floats and type(value) is float and pin is None and name not in self.numbers:
            return None
        is_integer = role is None and pin is None and name in self.numbers and type(value) in (int, bool)
        return (index if type(value) is int else bool_) if is_integer else role


class _Call:
    """`values` have a `Held` for each JAX array. `captured` has what to take for some captured arrays, by path."""

    def __init__(
        self, function: ArrayFunction, values: tuple[Any, ...], captured: Mapping[Path, Any], backend: str | None
    ) -> None:
        self._function, self._backend, self._template = function, backend, blank(values)
        given: dict[Path, Held] = flatten(values, Held)
        self._numbers = {path: x.dtype for path, x in given.items() if x.is_number}
        self.ahead = ahead = self._traced()
        for path in (each for each in given if each not in ahead.paths):
            raise ArgumentError(
                f"JAX traces `{function._signature.names[path[0]]}`, a compile-time argument of `{ahead.name}`.",
                "name it in `static_argnums`, or close over it.",
            )
        for k in ahead.trace.written:
            raise ArgumentError(
                f"`{ahead.name}` writes `{ahead.arguments.names[k]}`, which it cannot under a transform of JAX.",
                "write a copy, and return that.",
            )
        if ahead.trace.tells_arrays_apart and len({id(x.value) for x in given.values()}) < len(given):
            raise ArgumentError(
                f"`{ahead.name}` compares arrays with `is`, and JAX traces one array that it was given twice.",
                "pass a bool that says whether they are the same, in place of that test.",
            )
        self._paths = [*ahead.paths, *captured_paths(ahead.trace)]
        self._operands: dict[int, Any] = {}
        for k, path in enumerate(self._paths):
            if path in given or path in captured:
                self._operands[k] = given[path].value if path in given else captured[path]
            elif k in ahead.given and isinstance(ahead.given[k][1], jax.Array):
                self._operands[k] = ahead.given[k][1]
            elif k in ahead.given:
                view = ahead.given[k][0].view(ahead.given[k][1], ahead.arguments.names[k])
                self._operands[k] = carried(on_host(view), view.dtype)
        ahead.forget()
        fetched = tuple((k, self._numbers[path]) for k, path in enumerate(self._paths) if path in self._numbers)
        bits = tuple(ahead.arguments.values[k] for k in ahead.scalars if k not in self._operands)
        self._bind = functools.partial(operation.bind, Operation(ahead, fetched, backend), bits)
        self._places = list(self._operands)

    def _traced(self) -> Ahead:
        own, numbers = self._function._signature, self._numbers
        values = unflatten(self._template, numbers, [_SAMPLES[dtype.kind] for dtype in numbers.values()])
        signature = _WithNumbers(own.names, own.pins, own.convention)
        signature.numbers = [own.names[first] + "".join(f"[{key!r}]" for key in rest) for first, *rest in numbers]
        try:
            with jax.ensure_compile_time_eval():  # A half of a `lw.custom_vjp` is tried on real arrays.
                # A size may come from a float that JAX does not trace, so those are tried as constants too.
                with contextlib.suppress(*[ArgumentError] * (float in map(type, leaves(self._template)))):
                    return Ahead(self._function, values, signature)
                signature.fixes_floats = True
                return Ahead(self._function, values, signature)
        except NeedsPython as error:
            message = f"`{self._function.__name__}` cannot be traced by JAX, because {error.reason}."
            raise ArgumentError(message, error.fix) from None

    def run(self) -> Sequence[Any]:
        """An array for each of the outputs. JAX may keep this object, so it lets go of the tracers."""
        operands, self._operands = list(self._operands.values()), {}
        differentiable = jax.custom_vjp(lambda *given: self._bind(given))
        differentiable.defvjp(self._forward, lambda pull, gradients: pull(gradients), symbolic_zeros=True)
        return operation.applied(differentiable, operands)  # type: ignore[no-any-return]

    def _forward(self, *primals: Any) -> tuple[list[Any], Any]:
        """JAX calls this only when it finds that it needs a gradient, which may be long after the call."""
        ahead, by_path = self.ahead, {self._paths[k]: x for k, x in zip(self._places, primals, strict=True)}
        if not all(each.unchanged() for each in ahead.trace.captures.values()):
            raise ArgumentError(
                f"Something that `{ahead.name}` reads has changed since it was called, and JAX now wants its gradient.",
                "pass what changes as an argument.",
            )
        if any(x.node.type.is_inexact and is_wide(x.node.type.concrete) for x in ahead.outputs.values()):
            raise ArgumentError(
                f"A second derivative of `{ahead.name}` goes through 64-bit values, which JAX would narrow.",
                'call `jax.config.update("jax_enable_x64", True)`.',
            )
        found = flatten(self._template, Held)
        values = unflatten(self._template, found, [replace(x, value=by_path[k].value) for k, x in found.items()])
        captured = {path: x.value for path, x in by_path.items() if path[0] == CAPTURED}
        wanted = tuple(
            path for path, x in by_path.items() if x.perturbed and jnp.issubdtype(x.value.dtype, jnp.inexact)
        )
        taped = _Call(Taped.of(self._function, wanted), values, captured, self._backend)
        record: Record = taped.ahead.trace.results[1]
        arrays = taped.run()
        kinds = (each.node for each in taped.ahead.outputs.values())
        saved = [Held(x.shape, x.type.concrete, array) for x, array in zip(kinds, arrays, strict=True)]
        needed = (*(taped._input(x, values, captured) for x in record.inputs), *saved[len(saved) - record.saved :])
        positions = [item_at(record.results, path).position for path in ahead.outputs]
        targets = {path: x.value.dtype if path in wanted else None for path, x in by_path.items()}
        pull = _Pull(record, blank(needed), positions, len(arrays), list(targets.values()), self._backend)
        return [arrays[k] for k in positions], Partial(pull, *(x.value for x in flatten(needed, Held).values()))

    def _input(self, which: Input, values: tuple[Any, ...], captured: Mapping[Path, Any]) -> Any:
        if which.fetch is None:
            return which.among(values)
        sources = enumerate(self.ahead.trace.sources, len(self.ahead.paths))
        view = self.ahead.arguments.view(number := next(k for k, x in sources if x.fetch is which.fetch))
        return Held(view.shape, view.dtype, captured[self._paths[number]])


class _Pull:
    """The backward pass of one call. `dtypes` has that of each operand whose gradient is wanted, and else None."""

    def __init__(
        self, record: Record, needed: Any, positions: Sequence[int], count: int, dtypes: Sequence[Any], backend: Any
    ) -> None:
        self._record, self._needed, self._positions, self._count = record, needed, positions, count
        self._dtypes, self._backend, self._functions = dtypes, backend, record.functions()

    def __call__(self, *given: Any) -> tuple[Any, ...]:
        """JAX's gradient of a complex number is the conjugate of ours."""
        *arrays, seeds = given
        found, gradients = flatten(self._needed, Held), list[Any]([None] * self._count)
        needed = unflatten(
            self._needed, found, [replace(x, value=y) for x, y in zip(found.values(), arrays, strict=True)]
        )
        for k, seed in zip(self._positions, seeds, strict=True):
            if not isinstance(seed, SymbolicZero) and jnp.issubdtype(seed.dtype, jnp.inexact):
                gradients[k] = jnp.conj(seed) if gradients[k] is None else gradients[k] + jnp.conj(seed)
        seeded = tuple(x if x is None else replace(held(x), is_number=False) for x in gradients)
        wrt = tuple(range(sum(dtype is not None for dtype in self._dtypes)))
        results = iter(_Call(Narrowed.of(self._record.backward), (*needed, seeded, wrt), {}, self._backend).run())
        return tuple(None if dtype is None else jnp.conj(next(results)).astype(dtype) for dtype in self._dtypes)
