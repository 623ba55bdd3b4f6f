"""The parameters of a program that differentiation makes. It takes only those that it turns out to use."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Literal, NamedTuple

from lanewise.autodiff.reverse.structure import Param, Primal
from lanewise.ir import Buffer, DType, Emitter, Instr, Parameter, Program, walk
from lanewise.ir.nodes import Access, written_arrays
from lanewise.ir.rewrite import Rewriter
from lanewise.ir.types import index
from lanewise.passes.positions import flat_local_id

Kind = Literal["value", "gradient", "claims", "digests", "extent", "grid", "partials", "tape", "batch", "longest"]


class Role(NamedTuple):
    """What is passed for a parameter.

    value k            operand k, as it was before the launch
    gradient k         its gradient
    claims k           zeros of its shape. They come to say which invocation has stored each element
    digests k          the same, for what it has stored
    extent (k, axis)   one of its extents
    grid axis          the number of invocations
    partials           zeros, for each invocation's share in the sums: [sum, z, y, x]
    tape dtype         the values that were loaded: [number of the load, invocation of the batch]
    batch 0, batch 1   the first invocation that is to run, and the one after the last
    longest            one zero, for the most loads that an invocation has for a tape
    """

    kind: Kind
    of: Any = None


class Finished(NamedTuple):
    program: Program
    roles: tuple[Role, ...]


class Interface:
    def __init__(self, primal: Primal) -> None:
        self.operands = primal.operands
        self._params: dict[Role, Param] = {Role("value", k): param for param, k in primal.operands.items()}

    def array(self, role: Role, name: str, dtype: DType, ndim: int) -> Buffer:
        found = self._params.setdefault(role, Buffer(name, dtype, ndim))
        assert isinstance(found, Buffer)
        return found

    def beside(self, kind: Kind, array: Buffer, dtype: DType) -> Buffer:
        """An array in the shape of an operand."""
        return self.array(Role(kind, self.operands[array]), f"{array.name}_{kind}", dtype, array.ndim)

    def number(self, out: Emitter, role: Role) -> Instr:
        return out.emit("param", dtype=index, ref=self._params.setdefault(role, Parameter(role.kind, index)))

    def rank(self, out: Emitter, by_groups: bool = False) -> tuple[Instr, Instr]:
        """The invocation's number in the launch, as that of the first in its unit, and its own within that."""
        first, (x, y, z) = out.const(0), out.workgroup_size
        for axis in (2, 1, 0):
            count = out.position("group_count", axis) if by_groups else self.number(out, Role("grid", axis))
            position = out.position("group_id" if by_groups else "global_id", axis)
            first = out.op("add", out.op("mul", first, count), position)
        return (out.op("mul", first, out.const(x * y * z)), flat_local_id(out)) if by_groups else (first, out.const(0))

    def finish(self, program: Program, name: str) -> Finished:
        accessed = {instr.ref for instr in walk(program.body) if instr.op != "extent"}
        written = written_arrays(program)
        finishing = _Finishing(program)
        for param, k in self.operands.items():
            if isinstance(param, Buffer) and param not in accessed:  # It is not kept just for its shape.
                gradient = self._params.get(Role("gradient", k))
                for axis in range(param.ndim):
                    twin = gradient if isinstance(gradient, Buffer) and gradient in accessed else None
                    finishing.extents[param, axis] = twin or self._params.setdefault(
                        Role("extent", (k, axis)), Parameter(f"{param.name}_extent", index)
                    )
        asked = (finishing.extents.get((x.ref, x.attr), x.ref) for x in walk(program.body) if x.op == "extent")
        used, names = accessed.union(asked), set[str]()
        roles = {role: param for role, param in self._params.items() if param in used}
        for param in roles.values():
            own = param.name
            while own in names:
                own += "_"
            names.add(own)
            access: Access = "read_write" if param in written else "read"
            finishing.params[param] = (
                replace(param, name=own, access=access) if isinstance(param, Buffer) else replace(param, name=own)
            )
        return Finished(replace(finishing.run(), name=name, params=tuple(finishing.params.values())), tuple(roles))


class _Finishing(Rewriter):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self.params: dict[Param, Param] = {}
        self.extents: dict[tuple[Param, int], Param] = {}

    def rewrite(self, instr: Instr, args: tuple[Instr, ...]) -> Instr:
        ref = self.extents.get((instr.ref, instr.attr), instr.ref) if instr.op == "extent" else instr.ref
        if isinstance(ref, Parameter):
            return self.emit("param", dtype=ref.dtype, ref=self.params[ref])
        if ref in self.params:
            return self.append(replace(instr, args=args, ref=self.params[ref]))
        return self.copy(instr, args)
