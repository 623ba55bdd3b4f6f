"""A formula as virtual arrays, and the compiler that splices its steps into a template.

Each step is an array over the domain. Reading an element computes it, with the steps that lead to it. Writing one
supplies its value, from shared memory say, to the steps that follow. Either way the value stays in a register to the
end of the branch or loop body, where a later access finds it if its indices are the same variables.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from lanewise.ir import Block, Buffer, Emitter, Instr, Parameter, Program
from lanewise.ir.instructions import CHECKS
from lanewise.ir.types import i32, index
from lanewise.lang.compiler import Compiler
from lanewise.lang.context import Context
from lanewise.lang.function import Func, intrinsic
from lanewise.lang.values import Scalar, Value
from lanewise.lang.virtual import Indices, VirtualArray
from lanewise.templates.dependencies import Dependencies, operands_of
from lanewise.templates.formula import CHUNK, COLUMN, INNER, NARROW_SIZES, OUTER, Formula, Write

PLANE = (OUTER, INNER)
"""The axes of a map's arrays."""
_EXTENTS = {OUTER: "outer", INNER: "inner", CHUNK: "chunks", COLUMN: "columns"}

Values = dict[int, Any]
"""For each step that is in registers at a point, its instruction or its tuple of them."""


class Built(NamedTuple):
    program: Program
    sizes: tuple[str, ...]
    """The names of the sizes that the program takes after the formula's slots."""
    most_registers: int = 0


class Point(NamedTuple):
    """`offset` past `indices` along the last axis."""

    axes: tuple[str, ...]
    indices: Indices
    offset: int = 0


class Splicer(Compiler):
    """Compiles one template for one formula. With `wide`, a size may be over `NARROW_SIZES`."""

    def __init__(self, formula: Formula, workgroup_size: tuple[int, int, int], wide: bool) -> None:
        super().__init__(workgroup_size, "accurate")
        self.formula, self.site, self._wide = formula, formula.site, wide
        self.dependencies = Dependencies(formula)
        self.params = [
            Parameter(slot.name, slot.dtype, formula.site)
            if slot.ndim is None
            else Buffer(slot.name, slot.dtype, slot.ndim, "write" if slot.written else "read", site=formula.site)
            for slot in formula.slots
        ]
        self._sites = [formula.site._replace(regions=step.regions) for step in formula.steps]
        self._sizes: dict[str, Instr] = {}
        self._preamble = Emitter(workgroup_size)
        self._preamble.site = formula.site
        self._scopes: list[dict[Point, Values]] = [{}]
        self._guards: Sequence[Instr] = ()

    def array(self, step: int, axes: tuple[str, ...], writes: Sequence[Write] = ()) -> StepArray:
        """A step as an array with these axes of the domain. Writing an element also makes `writes` at that point."""
        return StepArray(self, step, axes, writes)

    def results(self, writes: Sequence[Write], axes: tuple[str, ...]) -> tuple[StepArray, StepArray]:
        """`result` and `out`, such that `out[point] = result[point]` makes all of these writes."""
        return self.array(writes[0].value, axes), self.array(writes[0].value, axes, writes)

    def compile(self, template: Func, *arguments: Value) -> Built:
        with self.reporting():
            self.call(template, *arguments)
        return self.built()

    def built(self) -> Built:
        self.block[:0] = self._preamble.block
        with self.reporting():
            body, _ = self.finish()
        name, site = self.formula.name, self.formula.site
        program = Program(name, tuple(self.params), tuple(self.arrays), self.workgroup_size, body, site)
        return Built(program, tuple(self._sizes))

    @contextmanager
    def nested(self, block: Block) -> Iterator[None]:
        self._scopes.append({})
        with super().nested(block):
            yield
        self._scopes.pop()

    def append(self, instr: Instr) -> Instr:
        if instr.op not in CHECKS:
            return super().append(instr)
        with ExitStack() as branches:
            for guard in self._guards:
                branches.enter_context(self.inside(self.control("if", guard).blocks[0]))
            return super().append(instr)

    def unused_name(self, name: str) -> str:
        """For one more parameter."""
        taken = {param.name for param in self.params}
        while name in taken:
            name += "_"
        return name

    def size(self, name: str) -> Instr:
        if name not in self._sizes:
            label = self.unused_name(name)
            self.params.append(param := Parameter(label, index if self._wide else i32, self.formula.site))
            self._sizes[name] = _as_size(self._preamble, param)
        return self._sizes[name]

    def known(self, point: Point) -> Values:
        """What is in registers here. What is added to it lasts to the end of the open block."""
        if point not in self._scopes[-1]:
            outer: Values = next((scope[point] for scope in reversed(self._scopes) if point in scope), {})
            self._scopes[-1][point] = dict(outer)
        return self._scopes[-1][point]

    def evaluate(self, roots: Iterable[int], point: Point, values: Values, guards: Sequence[Instr] = ()) -> Values:
        """Add `roots` to `values`, with all that they need. Errors are reported only if all `guards` hold."""
        site, self._guards = self.site, guards
        for k in self.dependencies.needed(roots, values):
            self.site = self._sites[k]
            values[k] = self._step(k, values, point)
        self.site, self._guards = site, ()
        return values

    def at(self, point: Point, roots: Iterable[int]) -> Values:
        return self.evaluate(roots, point, self.known(point))

    def supply(self, point: Point, step: int, value: Instr) -> None:
        values = self.known(point)
        if values.get(step, value) is not value:
            for k in self.dependencies.following(step):
                values.pop(k, None)
        values[step] = value

    def store(self, write: Write, values: Values) -> None:
        self.emit("store", *(values[k] for k in (*write.indices, write.value)), ref=self.params[write.slot])

    def _step(self, k: int, values: Values, point: Point) -> Any:
        op, operands, dtype, attr, regions = self.formula.steps[k]
        args = [values[arg] for arg in operands]
        match op:
            case "position":
                at = point.indices[point.axes.index(attr)]
                return self.op("add", at, self.const(point.offset)) if point.offset and attr == point.axes[-1] else at
            case "uniform":
                return self.emit("param", dtype=dtype, ref=self.params[attr])
            case "size":
                return _as_size(self, self.params[attr])
            case "constant":
                return self.const(attr, dtype or index)
            case "operation":
                return self.cast(args[0], dtype or index) if attr == "cast" else self.op(attr, *args)
            case "read":
                return self.emit("load", *args, dtype=self.params[attr].dtype, ref=self.params[attr])
            case "apply":
                return attr.splice(self, args, regions)
        assert op == "result", f"a template must supply the value of a {op}"
        return args[0][attr]


class StepArray(VirtualArray):
    def __init__(self, splicer: Splicer, step: int, axes: tuple[str, ...], writes: Sequence[Write]) -> None:
        super().__init__(f"step{step}", splicer.formula.steps[step].dtype or index, len(axes))
        self._splicer, self._step, self._axes, self._writes = splicer, step, axes, writes

    def extents(self, ctx: Context) -> Sequence[Instr]:
        return [self._splicer.size(_EXTENTS[axis]) for axis in self._axes]

    def read(self, ctx: Context, indices: Indices, width: int) -> Sequence[Instr]:
        step = self._step
        return [self._splicer.at(Point(self._axes, indices, k), (step,))[step] for k in range(width)]

    def write(self, ctx: Context, indices: Indices, values: Sequence[Instr]) -> None:
        splicer, operands, run = self._splicer, operands_of(self._writes), []
        for k, value in enumerate(values):
            point = Point(self._axes, indices, k)
            splicer.supply(point, self._step, value)
            run.append(splicer.at(point, operands) if operands else {})
        # Every read of the run has been made, so a result may replace an input.
        for write in self._writes:
            for known in run:
                splicer.store(write, known)


def _as_size(emitter: Emitter, param: Buffer | Parameter) -> Instr:
    """The value, in a form from which the passes can tell its range."""
    value = emitter.emit("param", dtype=param.dtype, ref=param)
    value = emitter.op("maximum", value, emitter.const(1, param.dtype))
    if param.dtype is i32:
        value = emitter.op("minimum", value, emitter.const(NARROW_SIZES, i32))
    return emitter.cast(value, index)


@intrinsic
def size(ctx: Context, name: str) -> Value:
    """A size of the domain, which is at least 1. The kernel takes only those that it asks for."""
    assert isinstance(ctx, Splicer)
    return Scalar(ctx.size(name), index)
