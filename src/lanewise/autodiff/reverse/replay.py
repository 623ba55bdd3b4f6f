"""Computing an invocation's values again, from any point at which its state was kept."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any, NamedTuple

from lanewise.autodiff.marks import MARK
from lanewise.ir import Block, Buffer, Instr, Program, walk
from lanewise.ir.instructions import ACCESSES, LOADS, WRITERS
from lanewise.ir.rewrite import Rewriter

LOST = "unknown"
"""Stands for a value that cannot be computed again. Its attribute is the instruction that gave it."""
State = dict[Any, Any]
"""A value for each slot, and for each local array one that has its elements."""
_STRAIGHT_COPIES = 32


class Touched(NamedTuple):
    """The slots and local arrays from outside a branch or a loop that it uses, and those of them that it changes."""

    used: list[Any]
    changed: list[Any]


class Replay(Rewriter):
    """`visit` emits a block without its effects on anything but slots and local arrays."""

    def __init__(
        self, program: Program, local: Collection[Buffer], lost: Callable[[Instr], bool], keeps_marks: bool
    ) -> None:
        """`local` has the arrays that are part of the state, and `lost` says which loads of others are."""
        super().__init__(program)
        self.keeps_marks, self._is_lost, self.arrays = keeps_marks, lost, []
        # Zeroed, since copies are made of whole arrays.
        self.local = {array: self.declare(array, zeroed=True) for array in program.arrays if array in local}
        self.gradients: dict[Buffer, Buffer] = {}
        """Of the shared and local arrays."""
        self._touched: dict[Instr, Touched] = {}

    def declare(self, like: Buffer, **changes: Any) -> Buffer:
        self.arrays.append(replace(like, **{"zeroed": False, **changes}))
        return self.arrays[-1]

    def rewrite(self, instr: Instr, args: tuple[Instr, ...]) -> Instr | None:
        if instr.op == MARK and not self.keeps_marks:
            return args[0]
        if instr.op == "extent" and instr.ref.space != "global":
            return self.const(instr.ref.shape[instr.attr])
        if instr.op in ACCESSES and instr.ref in self.local:
            return self.append(replace(instr, args=args, ref=self.local[instr.ref]))
        if instr.op in WRITERS or instr.op == "barrier" or (instr.op in LOADS and self._is_lost(instr)):
            return self.emit(LOST, dtype=instr.dtype, attr=instr) if instr.dtype else None
        return self.copy(instr, args)

    def touched(self, control: Instr) -> Touched:
        if control not in self._touched:
            inner, used, changed = set(walk([control])), dict[Any, None](), dict[Any, None]()
            for instr in walk([control]):
                is_local = instr.op in ACCESSES and instr.ref in self.local
                if is_local or (instr.op in ("get", "set") and instr.slot not in inner):
                    used[place := instr.ref or instr.slot] = None
                    if instr.op in ("set", "store"):
                        changed[place] = None
            self._touched[control] = Touched(list(used), list(changed))
        return self._touched[control]

    def snapshot(self, control: Instr, onward: Block) -> State:
        """The state before `control`, safe from `onward`, which starts with it."""
        state: State = {}
        for place in self.touched(control).used:
            if isinstance(place, Instr):
                state[place] = self.get(self.values[place])
            elif any(instr.op == "store" and instr.ref is place for instr in walk(onward)):
                state[place] = self.declare(place)
                self.copy_elements(self.local[place], state[place], place.size)
            else:
                state[place] = self.local[place]
        return state

    def resume(self, state: State) -> State:
        """Go on from this state. The result has the slot or the array that now stands for each."""
        for place, value in state.items():
            if isinstance(place, Instr):
                self.values[place] = self.var(value)
            else:
                self.local[place] = value
        return {place: self.values[place] if isinstance(place, Instr) else self.local[place] for place in state}

    def copy_elements(
        self, source: Buffer, target: Buffer, count: int, start: Instr | None = None, to: Instr | None = None
    ) -> None:
        def one(k: Instr) -> None:
            here, there = (k if offset is None else self.op("add", offset, k) for offset in (start, to))
            value = self.emit("load", here, dtype=source.dtype, attr="flat", ref=source)
            self.emit("store", there, value, attr="flat", ref=target)

        if count <= _STRAIGHT_COPIES:
            for k in range(count):
                one(self.const(k))
        else:
            counter = self.control("for", self.const(0), self.const(count), self.const(1))
            with self.inside(counter.blocks[0]):
                one(counter)
