"""The workspace in which a routine adds its launches to a plan."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from lanewise.backends.interface import Grid, View
from lanewise.runtime.call.workspace import Whole, WorkArray, Workspace, work_array
from lanewise.runtime.kernels.kernel import RESERVED, Kernel
from lanewise.runtime.kernels.specialization import Specialization
from lanewise.runtime.plan.builder import PlanBuilder, type_of
from lanewise.runtime.plan.steps import ArrayType, Check, Launch, Note, Operand, Region


class NeedsData(Exception):
    """What the routine does depends on its arrays' contents, so it has no plan."""


class Recorder(Workspace):
    """`operands` are the routine's arrays. If it makes checks, `fail` gets views of them when one finds a fault."""

    def __init__(
        self, name: str, builder: PlanBuilder, operands: Sequence[Region], fail: Callable[..., Any] | None, note: Note
    ) -> None:
        super().__init__(name, builder.traits)
        self._builder, self._operands, self._fail, self._note = builder, operands, fail, note
        self.device = builder.arguments.device
        self.allocated: set[int] = set()

    def array(self, region: Region) -> WorkArray:
        whole = View(self._builder.address_of(region.number), *region.type, self.device, True, None)
        return WorkArray(region.at(whole.address, self.device, Whole(whole, region.number)))

    def region(self, view: View) -> Region:
        if not isinstance(view.owner, Whole):
            self.require_data()
        return Region(view.owner.number, view.address - view.owner.view.address, type_of(view))

    def _allocate(self, kind: ArrayType) -> WorkArray:
        self._builder.declare(number := self._builder.new_number(), kind)
        self.allocated.add(number)
        return work_array(View(self._builder.address_of(number), *kind, self.device, True, None), number)

    def launch(self, kernel: Kernel, /, *args: Any, **options: Any) -> None:
        settings = {name: options.pop(name) for name in RESERVED if name in options}
        call, specialization, grid = kernel._prepare(kernel._bind(args, options), **settings)
        self._builder.captures[id(specialization)] = specialization.captures
        if all(grid):
            operands = [self.region(each) if isinstance(each, View) else each for each in call.arguments.values]
            self.add(specialization, operands, grid, f"the library's `{kernel.__name__}`")

    def add(self, specialization: Specialization, operands: Sequence[Operand], grid: Grid, schedule: str) -> None:
        """A launch of a program that is ready. `schedule` is what `explain` calls it."""
        self._builder.steps.append(Launch(specialization, operands, grid, self._note._replace(schedule=schedule)))
        self._note = self._note._replace(reasons=(f"`{self.name}` takes several kernels",))

    def require_data(self) -> NoReturn:
        raise NeedsData

    def is_clear(self, flags: WorkArray) -> bool:
        assert self._fail is not None
        self._builder.steps.append(Check([self.region(flags._view), *self._operands], self._fail, self.name))
        return True
