"""Loops: unrolled ones, and run-time ones, whose variables get their types by repeated compilation."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable
from typing import Any

from lanewise.ir import DType, Instr
from lanewise.ir.types import i64, index, u64
from lanewise.lang.arithmetic import apply
from lanewise.lang.chosen import Chosen, holds_memory
from lanewise.lang.codes import Fault
from lanewise.lang.conversion import operand, require
from lanewise.lang.exits import LoopTargets, Target
from lanewise.lang.frame import Action, Frame
from lanewise.lang.joins import Form, Path, Slots, Variables, form_of, join, keep_python_int, slot_name, unset, value_in
from lanewise.lang.promotion import compute_type
from lanewise.lang.structs.objects import LoopSnapshots, Snapshot, Snapshots, fields_in, loosened
from lanewise.lang.sums import is_only_added_to
from lanewise.lang.values import (
    ArrayValue,
    Range,
    Scalar,
    Value,
    Vector,
    describe,
    element_of,
    is_number,
    type_of,
    weak_int,
    with_elements,
)


def unrolled_loop(frame: Frame, iterations: Iterable[Action], otherwise: Action) -> None:
    """Compile each iteration in turn, and then `otherwise` unless a `break` was taken."""
    end, outer = Target(), frame.unrolling

    def body() -> None:
        for count, iteration in enumerate(iterations):
            frame.unrolling = (*outer, count)
            frame.loops.append((end, Target()))
            frame.scope(frame.loops[-1][1], iteration)
            frame.loops.pop()
            if not frame.is_live:
                return
        otherwise()

    frame.scope(end, body)
    frame.unrolling = outer


def counter_type(bounds: Range) -> DType:
    """A type that holds the bounds exactly, so that the loop means what it does in Python."""
    values = bounds.start, bounds.stop, bounds.step
    for value in values:
        if not is_number(value) or type_of(value).is_float:
            raise Fault(
                "wrong-kind",
                f"`range` takes integers, but got {describe(value)}.",
                f"pass one of its elements, as in `{element_of(value)}`, or its `len`."
                if isinstance(value, ArrayValue)
                else "use `//` in place of `/`, or cast with `int(...)`.",
            )
    typed = list(dict.fromkeys(value.dtype.widened for value in values if isinstance(value, Scalar)))
    if u64 in typed:
        return compute_type(typed)
    if len(typed) > 1:
        return index
    dtype = typed[0] if typed else weak_int
    return dtype if all(isinstance(v, Scalar) or dtype.min <= v <= dtype.max for v in values) else index


def run_time_loop(
    frame: Frame,
    node: ast.For | ast.While,
    bounds: Range | None,
    body: Callable[[Value], None],
    otherwise: Action | None,
) -> None:
    """A `for` over `bounds` whose `body` takes the counter, or a loop whose body takes the target of its end."""
    if otherwise is None:
        return _Loop(frame, node, bounds, body, None).compile()
    past_else = Target()

    def with_else() -> None:
        _Loop(frame, node, bounds, body, past_else).compile()
        if frame.is_live:
            otherwise()

    return frame.scope(past_else, with_else)


def _is_never_zero(step: Instr) -> bool:
    """It spares the usual loop across the grid a test."""
    return all(map(_is_never_zero, step.args)) if step.op == "mul" else step.op == "group_count" or bool(step.constant)


def _assigned_names(node: ast.For | ast.While, before: Variables) -> list[str]:
    names = []
    clauses = [inner for inner in ast.walk(node) if isinstance(inner, ast.comprehension)]
    private = {name for clause in clauses for name in ast.walk(clause.target)}
    for part in (*node.body, *([node.target] if isinstance(node, ast.For) else [])):
        for inner in ast.walk(part):
            if (
                isinstance(inner, ast.Name | ast.Subscript | ast.Attribute)
                and isinstance(inner.ctx, ast.Store)
                and inner not in private
            ):
                owner = inner.value if isinstance(inner, ast.Subscript) else inner  # `v[k] = s` rebinds a vector.
                names += [owner.id] if isinstance(owner, ast.Name) else []
                while isinstance(owner, ast.Subscript | ast.Attribute):  # So do `m[i][j] = s` and `v.x = s`.
                    owner = owner.value
                if isinstance(owner, ast.Name) and isinstance(before.get(owner.id), Vector | Chosen):
                    names.append(owner.id)
    return list(dict.fromkeys(names))


def _is_of_its_try(value: Value) -> bool:
    """Each try of a loop has local arrays, views and instances of its own."""
    if isinstance(value, Snapshot):
        return value.source is not None or _is_of_its_try(tuple(value.items()))
    return any(map(_is_of_its_try, value)) if isinstance(value, tuple) else holds_memory(value)


class _Loop:
    def __init__(
        self,
        frame: Frame,
        node: ast.For | ast.While,
        bounds: Range | None,
        body: Callable[[Value], None],
        past_else: Target | None,
    ) -> None:
        self.frame, self.ctx, self.node, self.body, self.past_else = frame, frame.ctx, node, body, past_else
        self.site, self.before = frame.ctx.site, frame.variables
        self.assigned, self.snapshots = _assigned_names(node, self.before), LoopSnapshots(frame.ctx)
        self.entry = frame.variables
        """`before` has snapshots in place of the structs that the loop carries."""
        self.totals: set[str] = set()
        # What an earlier try of an enclosing loop learned. Without it the tries would multiply with depth.
        self.seen: dict[Any, list[Value]] = frame.loop_forms.setdefault((node, frame.unrolling), {})
        for name in [name for name, values in self.seen.items() if _is_of_its_try(tuple(values))]:
            del self.seen[name]
        self.counter = bounds and counter_type(bounds)
        self.bounds: tuple[Instr, ...] = ()
        if bounds and self.counter:
            self.bounds = tuple(operand(self.ctx, v, self.counter) for v in (bounds.start, bounds.stop, bounds.step))
            if not frame.function.is_library and not _is_never_zero(self.bounds[2]):
                moves = apply(self.ctx, "ne", bounds.step, 0)
                require(self.ctx, moves, "The step of this range is 0.", "use another step, or test it first.")

    def compile(self) -> None:
        """Try the body with the types so far, until no variable that it carries needs a wider one."""
        frame, ctx = self.frame, self.ctx
        carried: list[Any] = []
        self._carry(carried, [name for name in self.assigned if name in self.before])
        seen = self.seen

        def forms_so_far() -> dict[str, Form]:
            return {
                name: form_of(f"`{name}`", [self.before[name], *seen.get(name, ())], keep_constants=False)
                for name in carried
            }

        outward = [frame.returns, *filter(None, [self.past_else])]
        marks = ctx.instructions, len(ctx.arrays), [len(target.paths) for target in outward]
        outer, ctx.growths = ctx.growths, []
        forms = forms_so_far()
        while True:
            ctx.growths = None if ctx.growths is None else []
            loop, slots, at_top = self._try(forms)
            paths = loop.ref.end.paths + loop.ref.next.paths
            self._carry(carried, self._fields_set(paths, carried))
            tops = self._take_snapshots(paths, self.entry | at_top, carried)
            for name in carried:
                top, ends = tops[name], [path.variables[name] for path in paths]
                if name not in forms:  # This try took the field for a constant, so its types say nothing.
                    seen[name] = []
                elif (merged := loosened(top, ends)) is not top:
                    seen[name] = [merged]
                elif (start := self._as_totals(loop, self.before[name], top, ends)) is not self.before[name]:
                    self.before = self.before | {name: start}
                    self.totals.add(name)
                    seen[name] = []
                else:
                    seen[name] = [top, *ends]
            wider = forms_so_far()
            if wider == forms and ctx.growths and outer is None:
                ctx.growths = None  # The shapes are settled, so one that still changes is a mistake.
                wider = forms_so_far()
            elif wider == forms:
                ctx.growths = None if outer is None else outer + (ctx.growths or [])
                return self._finish(loop, slots, paths)
            forms, ctx.instructions = wider, marks[0]
            del ctx.arrays[marks[1] :]
            for target, count in zip(outward, marks[2], strict=True):
                del target.paths[count:]

    def _carry(self, carried: list[Any], names: list[Any]) -> None:
        carried += names
        starts = {name: self.snapshots.take(value_in(self.entry, name), self.entry, (name,)) for name in names}
        self.before = self.before | starts

    def _fields_set(self, paths: list[Path], known: list[Any]) -> list[Any]:
        """The syntax does not show them, since a method or an alias may set one."""
        written = (pair for path in paths for pair in fields_in(path.variables).items())
        fields = dict.fromkeys(field for field, value in written if value is not self.entry.get(field))
        return [field for field in fields if self.snapshots.is_older(field) and field not in known]

    def _take_snapshots(self, paths: list[Path], at_top: Variables, carried: list[Any]) -> Variables:
        """Snapshot the variables at the end of each path, in place, and the carried ones at the top."""
        take = self.snapshots.take
        self.snapshots.renamed = {}
        for path in paths:
            ends = path.variables
            changed = [k for k in filter(self.snapshots.is_older, ends) if ends[k] is not self.entry.get(k)]
            path.variables = ends | {name: take(value_in(ends, name), ends, (name,)) for name in (*carried, *changed)}
        as_it_is = Snapshots(self.ctx, self.snapshots.since)  # The top keeps its origins, so that they only grow.
        return {name: as_it_is.take(value_in(at_top, name), at_top, (name,)) for name in carried}

    def _as_totals(self, loop: Instr, start: Value, top: Value, ends: list[Value]) -> Value:
        """`start`, with each Python int in it that the loop only adds to as an i64. It is itself if there is none."""
        if isinstance(top, Snapshot):
            alike = (isinstance(each, Snapshot) and each.kind is top.kind for each in (start, *ends))
            if top.source is not None or not all(alike) or any([*x.parts] != [*top.parts] for x in (start, *ends)):
                return start
            own, *others = (tuple(each.items()) for each in (start, top, *ends))
            fields = self._as_totals(loop, own, others[0], others[1:])
            return start if fields is own else start.with_items(fields)
        if isinstance(top, tuple) and all(type(each) is type(top) and len(each) == len(top) for each in (start, *ends)):
            parts = [self._as_totals(loop, a, b, rest) for a, b, *rest in zip(start, top, *ends, strict=True)]
            return with_elements(start, parts)
        return Scalar(operand(self.ctx, start, i64), i64) if is_only_added_to(self.ctx, loop, top, ends) else start

    def _try(self, forms: dict[str, Form]) -> tuple[Instr, dict[str, Slots], Variables]:
        frame, ctx = self.frame, self.ctx
        end, next_ = Target(), Target()
        loop = Instr("for" if self.bounds else "loop", self.bounds, ref=LoopTargets(end, next_), blocks=([],))
        ctx.site = loop.site = self.site
        slots = {name: Slots(ctx, form, slot_name(name)) for name, form in forms.items()}
        frame.loops.append((self.past_else or end, next_))
        ctx.open_loops += 1
        with ctx.nested(loop.blocks[0]):
            at_top = {name: each.read() for name, each in slots.items()}
            for name, value in at_top.items():
                keep_python_int(value, [self.before[name], *self.seen.get(name, ())])
            frame.variables = {name: unset(name) for name in self.assigned} | self.before | at_top
            frame.is_live = True
            if self.counter:
                loop.dtype = self.bounds[0].dtype
            self.body(Scalar(loop, self.counter) if self.counter else end)
            if frame.is_live:
                frame.exit_to(next_)
        ctx.open_loops -= 1
        frame.loops.pop()
        return loop, slots, at_top

    def _finish(self, loop: Instr, slots: dict[str, Slots], paths: list[Path]) -> None:
        frame, ctx = self.frame, self.ctx
        ctx.site = self.site
        for name, each in slots.items():
            each.declare(self.before[name])
        for path in paths:
            with ctx.inside(path.block):
                for name, each in slots.items():
                    each.write(path.variables.pop(name))
        ends = paths if self.bounds else loop.ref.end.paths
        if self.bounds and not self._surely_runs():  # Then only the carried variables are sure to be set.
            ctx.append(loop)
            frame.variables = {name: unset(name) for name in self.assigned} | self.before
        else:
            frame.variables = join(ctx, loop, ends, self.before, self.snapshots)
        for name, each in slots.items():
            frame.variables[name] = each.read()
            keep_python_int(frame.variables[name], [self.before[name], *self.seen[name]])
            if name in self.totals and isinstance(frame.variables[name], Scalar):
                ctx.totals.add(frame.variables[name].instr)
        frame.has_exits, frame.is_live = True, bool(ends) or (bool(self.bounds) and not self._surely_runs())

    def _surely_runs(self) -> bool:
        start, stop, step = (bound.constant for bound in self.bounds)
        return None not in (start, stop, step) and (stop - start) * step > 0
