"""A formula's steps as instructions, for whichever points a template gives to an invocation."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

from lanewise.ir import Buffer, Emitter, Instr, Parameter, Program
from lanewise.ir.instructions import CHECKS
from lanewise.ir.types import i32, index
from lanewise.templates.formula import COLUMN, NARROW_SIZES, OUTER, Formula, Write

Values = dict[int, Any]
"""For each step that has been emitted, its instruction or its tuple of them."""
Point = Mapping[str, Instr]
Operand = Instr | int
EXISTS = "exists"
"""A point may have this too: false where it only pads a round."""


class Dependencies:
    """Which steps differ along a row, and how many passes over the row must come before each."""

    def __init__(self, formula: Formula) -> None:
        self.steps = steps = formula.steps
        self.varies: list[bool] = []
        self.phase: list[int] = []
        self.by_row: list[bool] = []
        """Whether a step differs from row to row."""
        for step in steps:
            is_row = step.op == "position" and step.attr == OUTER
            self.by_row.append(is_row or any(self.by_row[arg] for arg in step.args))
            is_column = step.op == "position" and step.attr == COLUMN
            self.varies.append(is_column or (step.op != "reduce" and any(self.varies[arg] for arg in step.args)))
            self.phase.append(max((self.phase[arg] for arg in step.args), default=0) + (step.op == "reduce"))
        self.row_reads = [k for k, step in enumerate(steps) if step.op == "read" and self.varies[k] and self.by_row[k]]
        """The reads of a row's own elements. Unlike weights, they are in no cache."""
        self.element_writes = [write for write in formula.writes if any(self.varies[k] for k in write.indices)]
        self.row_writes = [write for write in formula.writes if write not in self.element_writes]
        self.reductions: list[list[int]] = [[] for _ in range(max(self.phase, default=0))]
        """The `reduce` steps of each pass."""
        for k, step in enumerate(steps):
            if step.op == "reduce":
                self.reductions[self.phase[k] - 1].append(k)
        self.roots = [[arg for k in reductions for arg in steps[k].args] for reductions in self.reductions]
        """What each pass must compute for every column."""
        # Storing only in the last pass lets a result replace an input that the earlier passes read.
        stored = operands_of([*self.element_writes, *(each.write for each in formula.across)])
        if stored and max(self.phase[k] for k in stored) == len(self.roots):
            self.reductions.append([])
            self.roots.append([])
        if stored:
            self.roots[-1] += stored

    def needed(self, roots: Iterable[int], known: Container[int]) -> list[int]:
        """The steps that lead from those that are `known` to `roots`, in order."""
        found: set[int] = set()
        pending = list(roots)
        while pending:
            if (k := pending.pop()) not in found and k not in known:
                found.add(k)
                pending += self.steps[k].args
        return sorted(found)


def operands_of(writes: Iterable[Write]) -> list[int]:
    return [k for write in writes for k in (*write.indices, write.value)]


class Evaluator(Emitter):
    """The base of the templates. With `wide`, a size may be over `NARROW_SIZES`."""

    most_registers = 0

    def __init__(self, formula: Formula, workgroup_size: tuple[int, int, int], wide: bool) -> None:
        super().__init__(workgroup_size)
        self.formula, self.site, self._wide = formula, formula.site, wide
        self.dependencies = Dependencies(formula)
        self.sizes: dict[str, Instr] = {}
        """The sizes that the program takes after the formula's slots, by name."""
        self._is_live: Instr | None = None
        """False in a team that is left over, and repeats another's work without storing it."""
        self._exists: Instr | None = None
        self._preamble = Emitter(workgroup_size)
        self._preamble.site = formula.site
        self._params: list[Buffer | Parameter] = [
            Parameter(slot.name, slot.dtype, formula.site)
            if slot.ndim is None
            else Buffer(slot.name, slot.dtype, slot.ndim, "write" if slot.written else "read", site=formula.site)
            for slot in formula.slots
        ]

    def append(self, instr: Instr) -> Instr:
        """Padding may read what a result has replaced, so it reports nothing."""
        if instr.op not in CHECKS:
            return super().append(instr)
        with self.when(self._is_live), self.when(self._exists):
            return super().append(instr)

    def finish(self) -> Program:
        formula, body = self.formula, self._preamble.block + self.block
        return Program(formula.name, tuple(self._params), tuple(self.arrays), self.workgroup_size, body, formula.site)

    def size(self, name: str) -> Instr:
        if name not in self.sizes:
            taken, label = {param.name for param in self._params}, name
            while label in taken:
                label += "_"
            self._params.append(param := Parameter(label, index if self._wide else i32, self.site))
            self.sizes[name] = _as_size(self._preamble, param)
        return self.sizes[name]

    def calc(self, name: str, *operands: Operand) -> Instr:
        """An operation on indices."""
        return self.op(name, *(self.const(each) if isinstance(each, int) else each for each in operands))

    def scaled(self, major: Operand, factor: Operand, minor: Operand) -> Instr:
        return self.calc("add", self.calc("mul", major, factor), minor)

    def divmod(self, number: Instr, divisor: Operand) -> tuple[Instr, Instr]:
        return self.calc("floor_div", number, divisor), self.calc("mod", number, divisor)

    def shared(self, name: str, dtype: Any, length: int) -> Buffer:
        self.arrays.append(Buffer(name, dtype, 1, space="shared", shape=(length,), site=self.site))
        return self.arrays[-1]

    def load(self, buffer: Buffer, *indices: Instr) -> Instr:
        return self.emit("load", *indices, dtype=buffer.dtype, ref=buffer)

    def read(self, slot: int, *indices: Instr) -> Instr:
        return self.emit("load", *indices, dtype=self._params[slot].dtype, ref=self._params[slot])

    def when(self, condition: Instr | None) -> Any:
        """A context in which to emit what runs only if `condition` holds. None always does."""
        return self.inside(self.block if condition is None else self.control("if", condition).blocks[0])

    def evaluate(self, roots: Iterable[int], values: Values, point: Point) -> None:
        """Add `roots` to `values`, with all that they need."""
        self._exists = point.get(EXISTS)
        for k in self.dependencies.needed(roots, values):
            step = self.formula.steps[k]
            self.site = self.formula.site._replace(regions=step.regions)
            args = [values[arg] for arg in step.args]
            values[k] = point[step.attr] if step.op == "position" else self._step(k, args)
        self.site, self._exists = self.formula.site, None

    def _step(self, k: int, args: Sequence[Any]) -> Any:
        op, _, dtype, attr, regions = self.formula.steps[k]
        match op:
            case "uniform":
                return self.emit("param", dtype=dtype, ref=self._params[attr])
            case "size":
                return _as_size(self, self._params[attr])
            case "constant":
                return self.const(attr, dtype or index)
            case "operation":
                return self.cast(args[0], dtype or index) if attr == "cast" else self.op(attr, *args)
            case "read":
                return self.read(attr, *args)
            case "apply":
                return attr.splice(self, args, regions)
        assert op == "result", f"a template must supply the value of a {op}"
        return args[0][attr]

    def store(self, writes: Iterable[Write], values: Values) -> None:
        for write in writes:
            self.emit("store", *(values[k] for k in operands_of([write])), ref=self._params[write.slot])


def _as_size(emitter: Emitter, param: Buffer | Parameter) -> Instr:
    """The value, in a form from which the passes can tell its range."""
    value = emitter.emit("param", dtype=param.dtype, ref=param)
    value = emitter.op("maximum", value, emitter.const(1, param.dtype))
    if param.dtype is i32:
        value = emitter.op("minimum", value, emitter.const(NARROW_SIZES, i32))
    return emitter.cast(value, index)
