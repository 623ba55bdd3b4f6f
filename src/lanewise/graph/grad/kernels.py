"""The gradient of a launch: a launch of the kernel's adjoint, which adds to the gradients that there are already."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

from lanewise.autodiff import marks, reverse
from lanewise.autodiff.reverse import Role, Sum, products
from lanewise.backends.interface import Grid
from lanewise.backends.layout import dense_strides
from lanewise.errors import ArgumentError
from lanewise.graph import primitives
from lanewise.graph.grad.kernel_tapes import TapedAdjoint
from lanewise.graph.grad.reverse import gradient_type, zero_gradient
from lanewise.graph.model.nodes import Gradient, Gradients, Taker
from lanewise.graph.primitives import complexes, launches, maps, overrides, views
from lanewise.graph.trace.traced import Traced
from lanewise.ir import Buffer, Program, walk
from lanewise.ir.types import f32, f64, i32, index, u32
from lanewise.runtime.kernels.specialization import Specialization

_FEW = 256
_MOST_PARTIALS = 1 << 20
"""For one sum. Beyond that, invocations that are far apart share a place."""

Compiled = tuple[reverse.Adjoint, Specialization | TapedAdjoint]


class _Derivatives:
    """The adjoints of one program, for one way of passing an array twice."""

    def __init__(self, primal: reverse.Primal) -> None:
        self.primal = primal
        self.has_doubles = any(instr.dtype is f64 for instr in walk(primal.program.body))
        self._as_sums: dict[tuple[Buffer, ...], tuple[Specialization, _Derivatives]] = {}
        self._known: dict[reverse.Request, Compiled | None] = {}

    def as_sums(self, arrays: tuple[Buffer, ...]) -> tuple[Specialization, _Derivatives]:
        """For arrays that several invocations multiply: what finds the products, and what is then differentiated."""
        if arrays not in self._as_sums:
            args = self.primal, arrays, len(self.primal.operands)
            counting = Specialization(products.counting(*args).program)
            self._as_sums[arrays] = counting, _Derivatives(products.as_sums(*args))
        return self._as_sums[arrays]

    def compiled(self, request: reverse.Request) -> Compiled | None:
        if request not in self._known:
            adjoint = reverse.adjoint(self.primal, request)
            self._known[request] = adjoint and (adjoint, self._runner(adjoint, request))
        return self._known[request]

    def _runner(self, adjoint: reverse.Adjoint, request: reverse.Request) -> Specialization | TapedAdjoint:
        if adjoint.recorder is not None:
            return TapedAdjoint(adjoint)

        def with_marks() -> Program:
            marked = reverse.adjoint(self.primal, request, keeps_marks=True)
            if marked is None or marked.kernel.roles != adjoint.kernel.roles:
                overrides.refuse(f"`{adjoint.kernel.program.name}`, the gradient of a kernel,")
            return marked.kernel.program

        made = Specialization(adjoint.kernel.program)
        made.compile_again = with_marks
        return made


_KNOWN: WeakKeyDictionary[Specialization, dict[tuple[int, ...], _Derivatives]] = WeakKeyDictionary()


def _derivatives(kernel: Specialization, slots: tuple[int, ...]) -> _Derivatives:
    known = _KNOWN.setdefault(kernel, {})
    if slots not in known:
        if not kernel.captures.unchanged():
            raise ArgumentError(
                f"A value that `{kernel.program.name}` captures has changed since its launch.",
                "pass that value as an argument of the kernel.",
            )
        with marks.marking():
            program = kernel.program if kernel.compile_again is None else kernel.compile_again()
        known[slots] = _Derivatives(reverse.prepared(program, slots))
    return known[slots]


def gradients(
    call: launches.KernelCall,
    inputs: Sequence[Traced],
    given: Gradients,
    wanted: Sequence[int],
    take: Taker,
) -> Gradients:
    pairs = [call.slots[k] for k, _ in call.specialization.complex_scalars]
    imaginary = {k: len(inputs) + n for n, k in enumerate(pairs)}
    operands = [complexes.part(x, 0) if k in imaginary else x for k, x in enumerate(inputs)]
    operands += [complexes.part(inputs[k], 1) for k in imaginary]
    derivatives = _derivatives(call.specialization, (*call.slots, *imaginary.values()))
    arrays = {k: operands[k] for param, k in derivatives.primal.operands.items() if isinstance(param, Buffer)}
    shapes = {k: _real_shape(x) for k, x in arrays.items()}
    bits = {k: x.node.attr for k, x in enumerate(operands) if x.node.op == "literal" and k not in arrays}
    owned = reverse.owned_arrays(derivatives.primal, reverse.Sizes(call.grid, shapes, bits))
    numbers, scales = derivatives.primal.operands, dict[int, Traced]()
    multiplied = (x for x in products.shared_products(derivatives.primal, owned) if numbers[x] in given)
    if shared := {x: numbers[x] for x in multiplied}:
        counting, derivatives = derivatives.as_sums(tuple(shared))
        more, scales = _products(counting, call.grid, operands, list(numbers.values()), list(shared.values()))
        operands += more
    request = reverse.Request(
        frozenset([*wanted, *(imaginary[k] for k in wanted if k in imaginary)]),
        frozenset(given),
        owned,
        frozenset(k for k, x in arrays.items() if x.dtype.is_complex),
        f64 if derivatives.has_doubles else f32,
        math.prod(call.grid) > _MOST_PARTIALS,
    )
    if (compiled := derivatives.compiled(request)) is None:
        return {}
    found = _Launch(call.grid, operands, request, *compiled).run(
        lambda k: given.get(k) if k in call.written else take(k)
    )
    found |= {k: found[k] * scale for k, scale in scales.items() if k in found}
    for k, other in imaginary.items():
        if k in found or other in found:
            found[k] = complexes.joined(*(found.pop(n) if n in found else _zeros(operands[k]) for n in (k, other)))
    return {k: Gradient(value, True) for k, value in found.items()}


def _products(
    counting: Specialization, grid: Grid, operands: Sequence[Traced], order: Sequence[int], multiplied: Sequence[int]
) -> tuple[list[Traced], dict[int, Traced]]:
    """The operands that `products.as_sums` adds, and what the launch multiplies each of those arrays by."""
    graph, values = operands[0].graph, [operands[k] for k in order]
    for x in (operands[k] for k in multiplied):
        values += primitives.full(graph, x.shape, 1, gradient_type(x.node)), primitives.full(graph, x.shape, 0, i32)
    results = launches.launch(counting, grid, values)
    counted = iter([results.get(k, x) for k, x in enumerate(values)][len(order) :])
    more, scales = list[Traced](), dict[int, Traced]()
    for k, product, zeros in zip(multiplied, counted, counted, strict=True):
        # Without its zeros, the product has the wrong derivative.
        (product,) = overrides.with_derivative([product], operands, _refuse_second)
        more += product * primitives.widened(operands[k]), zeros
        scales[k] = maps.selected(zeros == 0, product, _zeros(product))
    return more, scales


def _refuse_second(*_: Any) -> None:
    overrides.refuse("The gradient of a product that several invocations make")


def _real_shape(x: Traced) -> tuple[int, ...]:
    return (*x.shape, 2) if x.dtype.is_complex else x.shape


def _zeros(like: Traced) -> Traced:
    return zero_gradient(like.graph, like.node)


class _Launch:
    def __init__(
        self,
        grid: Grid,
        operands: Sequence[Traced],
        request: reverse.Request,
        adjoint: reverse.Adjoint,
        runner: Specialization | TapedAdjoint,
    ) -> None:
        self._grid = grid
        self._operands = operands
        self._request = request
        self._adjoint = adjoint
        self._runner = runner
        self._graph = operands[0].graph
        self._totals: dict[int, Traced] = {}

    def run(self, so_far: Taker) -> dict[int, Traced]:
        """`so_far` gives the gradient of an operand that the adjoint is to start from."""
        adjoint, runner, totals = self._adjoint, self._runner, self._totals
        roles = runner.roles if isinstance(runner, TapedAdjoint) else adjoint.kernel.roles
        for k in sorted({*adjoint.moved, *(role.of for role in roles if role.kind == "gradient")}):
            if Sum(k) not in adjoint.sums and (known := so_far(k)) is not None:
                totals[k] = known.value.astype(gradient_type(self._operands[k].node))
        values = list(map(self._passed, roles))
        if isinstance(runner, TapedAdjoint):
            results = runner.traced(self._grid, values)
        else:
            results = launches.launch(runner, self._grid, values) if values else {}
        for position, value in results.items():
            if roles[position].kind == "gradient":
                totals[roles[position].of] = value
        if adjoint.sums:
            self._add_sums(primitives.combined("add", results[roles.index(Role("partials"))], (1, 2, 3)))
        return {k: value for k, value in totals.items() if k in adjoint.moved}

    def _passed(self, role: Role) -> Traced:
        graph, (kind, of) = self._graph, role
        if kind == "value":
            return self._operands[int(of)]
        if kind == "gradient":
            return self._totals[of] if of in self._totals else _zeros(self._operands[of])
        if kind in ("claims", "digests"):
            return primitives.full(graph, _real_shape(self._operands[of]), 0, u32)
        if kind == "partials":
            return primitives.full(graph, (len(self._adjoint.sums), *_folded(self._grid)), 0, self._request.sum_type)
        number = self._grid[of] if kind == "grid" else _real_shape(self._operands[of[0]])[of[1]]
        return primitives.literal(graph, number, index)

    def _add_sums(self, sums: Traced) -> None:
        for row, (k, indices) in enumerate(self._adjoint.sums):
            like, value = self._operands[k], sums.reshape(-1)[row]
            if indices is None:
                self._totals[k] = value
                continue
            total = self._totals[k] if k in self._totals else _zeros(like)
            seen = total if len(indices) == total.ndim else total.reshape(-1)
            if all(0 <= at < extent for at, extent in zip(indices, seen.shape, strict=True)):
                self._totals[k] = _added_at(total, seen, indices, value.astype(total.dtype))


def _added_at(total: Traced, seen: Traced, indices: tuple[int, ...], value: Traced) -> Traced:
    """`seen` is the view of `total` that the indices are for. A few parameters are all updated by one kernel."""
    if total.size > _FEW:
        element = seen[indices]
        return primitives.update(total, views.source_of(element.node, total.node)[1], element + value)
    position = sum(map(operator.mul, indices, dense_strides(seen.shape)))
    return maps.selected(primitives.iota(total.graph, total.shape) == position, total + value, total)


def _folded(grid: Grid) -> tuple[int, ...]:
    room, extents = _MOST_PARTIALS, []
    for count in grid:
        extents.append(min(count, room))
        room //= extents[-1]
    return tuple(reversed(extents))
