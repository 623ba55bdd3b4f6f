"""The derivative of a function of scalars.

It is taken in forward mode: each value carries its slope with respect to each wanted operand. Branches, loops,
slots and local arrays then need no tape, and the slopes meet the results' gradients only at the end.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from lanewise.analysis.reachability import reached
from lanewise.autodiff.marks import MARK, Markable, pruned, slopes_of
from lanewise.autodiff.rules import DERIVATIVES, STEPS, Gated, Term
from lanewise.errors import ArgumentError
from lanewise.ir import OPERATIONS, Block, Buffer, DType, Emitter, Instr, Parameter, Program, walk
from lanewise.ir.fragment import Fragment
from lanewise.ir.nodes import MathMode
from lanewise.ir.types import bool_, f32, f64, weak_float

Place = Instr | Buffer
"""A value, a slot or a local array."""
BY_HAND = "give it `lw.stop_gradient(x)`, or write the gradient with `lw.custom_vjp`."


class Incoming(NamedTuple):
    """What is known of one result's gradient."""

    dtype: DType
    is_gated: bool
    """Whether a 0 in it may be a branch not taken, which must give 0 whatever it is multiplied by."""


class Derivative(NamedTuple):
    fragment: Fragment
    """From `inputs` to the gradients of `operands`."""
    inputs: tuple[int, ...]
    """What it needs, of the operands followed by the gradients that there are. The rest need not be computed."""
    operands: tuple[int, ...]
    """Those of the wanted ones that the results depend on."""
    are_gated: tuple[bool, ...]


class _Factor(NamedTuple):
    value: Instr | None
    """None for 1."""
    is_gated: bool = False


_KNOWN: WeakKeyDictionary[Fragment, dict[Any, Derivative]] = WeakKeyDictionary()


def derivative(fragment: Fragment, wanted: tuple[int, ...], gradients: tuple[Incoming | None, ...]) -> Derivative:
    known = _KNOWN.setdefault(fragment, {})
    if (wanted, gradients) not in known:
        source = fragment.with_marks() if isinstance(fragment, Markable) else fragment
        known[wanted, gradients] = _Differentiator(source, wanted, gradients).finish()
    return known[wanted, gradients]


def flows(instr: Instr) -> Iterator[tuple[Place, Place]]:
    """The (source, target) pairs that a slope passes along. Integers pass on the bits of a float, to be refused."""
    sources: Sequence[Place] = ()
    if instr.op in ("set", "store"):
        yield instr.value, instr.ref or instr.slot
    elif instr.op in ("load", "load_or"):
        sources = [instr.ref, instr.fill] if instr.op == "load_or" else [instr.ref]
    elif instr.op == MARK:
        sources = instr.args[1::2]
    elif instr.op == "cast":
        sources = instr.args if instr.type.is_float or not instr.args[0].type.is_float else ()
    elif instr.op in ("var", "get", "bitcast") or (instr.op in OPERATIONS and instr.op not in STEPS):
        sources = instr.args
    if instr.dtype is not bool_:
        yield from ((source, instr) for source in sources)


def math_of(instr: Instr) -> MathMode:
    """The mode in which an instruction computes. Its derivative is computed in the same one."""
    return instr.attr if instr.op in OPERATIONS and instr.attr else "accurate"


def line_of(instr: Instr) -> str:
    return f" ({instr.site.file}, line {instr.site.line})" if instr.site.file else ""


class _Differentiator:
    def __init__(self, source: Fragment, wanted: Sequence[int], gradients: Sequence[Incoming | None]) -> None:
        self._source, self._out = source, Emitter((1, 1, 1))
        self._results = [(x, given) for x, given in zip(source.results, gradients, strict=True) if given]
        instrs = list(walk(source.program.body))
        later: dict[Place, list[Place]] = defaultdict(list)
        earlier: dict[Place, list[Place]] = defaultdict(list)
        for before, after in (pair for instr in instrs for pair in flows(instr)):
            later[before].append(after)
            earlier[after].append(before)
        results: list[Place] = [x for x, _ in self._results]
        useful = reached(results, earlier.__getitem__).keys()
        uses: dict[int, list[Place]] = {k: [x for x in instrs if x.ref is source.program.params[k]] for k in wanted}
        self._moves = {k: useful & reached(starts, later.__getitem__) for k, starts in uses.items()}
        """For each operand, the places that change with it and that the results change with."""
        self._values: dict[Instr, Instr] = {}
        self._slopes: dict[tuple[Instr, int], _Factor] = {}
        self._arrays = {
            (array, k): replace(array, name=f"{array.name}_slope{k}", dtype=array.dtype.widened)
            for array in source.program.arrays
            for k, moves in self._moves.items()
            if array in moves
        }

    def finish(self) -> Derivative:
        out, program = self._out, self._source.program
        self._copy(program.body)
        params = [Parameter(f"gradient{k}", given.dtype) for k, (_, given) in enumerate(self._results)]
        gradients = [
            (x, _Factor(out.emit("param", dtype=param.dtype, ref=param), given.is_gated))
            for (x, given), param in zip(self._results, params, strict=True)
        ]
        totals: dict[int, tuple[Instr, bool]] = {}
        for k in self._moves:
            used = [(x, gradient) for x, gradient in gradients if (x, k) in self._slopes]
            # A Python float's gradient is summed in the type that it was used in.
            own, common = program.params[k].dtype, f64 if any(x.type.bits == 64 for x, _ in used) else f32
            parts = [self._product(gradient, self._slopes[x, k], common) for x, gradient in used]
            if total := self._sum(parts, common):
                totals[k] = self._value(total, common if own is weak_float else own.widened), total.is_gated
        arrays = (*program.arrays, *self._arrays.values())
        name, results = f"{program.name}_backward", tuple(value for value, _ in totals.values())
        whole = Program(name, (*program.params, *params), arrays, (1, 1, 1), out.block, program.site)
        marked = pruned(Fragment(whole, results), keeps_marks=True)
        needed = {instr.ref for instr in walk(marked.program.body)}
        inputs = tuple(k for k, param in enumerate(whole.params) if param in needed)
        marked = Fragment(replace(marked.program, params=tuple(whole.params[k] for k in inputs)), marked.results)
        plain = pruned(marked, keeps_marks=False)
        are_gated = tuple(is_gated for _, is_gated in totals.values())
        return Derivative(Markable(plain.program, plain.results, lambda: marked), inputs, tuple(totals), are_gated)

    def _copy(self, block: Block) -> None:
        out = self._out
        for instr in block:
            if instr.op == "print":
                continue
            out.site = instr.site
            out.math = math_of(instr)
            args, blocks = tuple(self._values[arg] for arg in instr.args), tuple[Block, ...]([] for _ in instr.blocks)
            self._values[instr] = out.append(replace(instr, args=args, blocks=blocks))
            place = instr.slot if instr.op == "set" else instr.ref if instr.op == "store" else instr
            for k, moves in self._moves.items():
                if place in moves and (slope := self._slope(instr, k)):
                    self._slopes[instr, k] = slope
            for old, new in zip(instr.blocks, blocks, strict=True):
                with out.inside(new):
                    self._copy(old)

    def _slope(self, instr: Instr, k: int) -> _Factor | None:
        out, new = self._out, self._values[instr]
        slopes = [self._slopes.get((arg, k)) for arg in instr.args]

        def of(position: int) -> Instr:
            return self._value(slopes[position], instr.args[position].type.widened)

        match instr.op:
            case "param":
                return _Factor(None)
            case "cast":
                return slopes[0]
            case "var":
                return _Factor(out.var(of(0)))
            case "get":
                return _Factor(out.get(of(0)), True)
            case "set":
                out.set(of(0), of(1))
            case "load" | "load_or" | "store":
                array, args = self._arrays.get((instr.ref, k)), new.args
                if array is None:  # Only the fill moves. Loading it from an array of zeros tells whether it is used.
                    array = self._arrays[instr.ref, k] = replace(instr.ref, dtype=instr.type.widened, zeroed=True)
                args = args if instr.op == "load" else (*args[:-1], of(-1))
                dtype = instr.dtype and instr.dtype.widened
                return _Factor(out.emit(instr.op, *args, dtype=dtype, attr=instr.attr, ref=array), True)
            case "select":
                return _Factor(out.op("select", new.args[0], of(1), of(2)), True)
            case _:
                dtype = instr.type.widened
                pairs = zip(slopes, self._local_slopes(new), strict=True)
                return self._sum([self._chained(a, b, dtype) for a, b in pairs if a and b is not None], dtype)
        return None

    def _local_slopes(self, instr: Instr) -> Sequence[Any]:
        if instr.op != MARK and instr.op not in DERIVATIVES:
            raise ArgumentError(f"`{instr.op}` in `{self._source.name}`{line_of(instr)} has no derivative.", BY_HAND)
        return slopes_of(instr, [Term(self._out, x) for x in (instr, *instr.args)])

    def _chained(self, slope: _Factor, local: Any, dtype: DType) -> _Factor:
        if isinstance(local, int):
            return slope if local == 1 else _Factor(self._out.op("neg", self._value(slope, dtype)), slope.is_gated)
        factor = _Factor(local.slope.instr, True) if isinstance(local, Gated) else _Factor(local.instr)
        return self._product(slope, factor, dtype)

    def _value(self, factor: _Factor | None, dtype: DType) -> Instr:
        if factor is None or factor.value is None:
            return self._out.const(float(factor is not None), dtype)
        return self._out.cast(factor.value, dtype)

    def _product(self, first: _Factor, second: _Factor, dtype: DType) -> _Factor:
        if first.value is None or second.value is None:
            return second if first.value is None else first
        out, (x, y) = self._out, (self._value(each, dtype) for each in (first, second))
        product = plain = out.op("mul", x, y)
        for factor, own, other in ((first, x, y), (second, y, x)):
            if factor.is_gated and not (other.op == "const" and abs(other.constant) < float("inf")):
                # Only a NaN is replaced, so that a factor that merely passes through 0 keeps its own derivative.
                zero = out.const(0, dtype)
                is_void = out.op("bit_and", out.op("eq", own, zero), out.op("isnan", plain))
                product = out.op("select", is_void, zero, product)
        return _Factor(product, first.is_gated or second.is_gated)

    def _sum(self, parts: Sequence[_Factor], dtype: DType) -> _Factor | None:
        if len(parts) < 2:
            return parts[0] if parts else None
        total = self._value(parts[0], dtype)
        for part in parts[1:]:
            total = self._out.op("add", total, self._value(part, dtype))
        return _Factor(total, all(part.is_gated for part in parts))
