"""Runs a lowered program as vector code does: every lane computes everything, under a mask.

It checks what a backend relies on: that only the lowered language is left, that an allowed access is inside
its array, and that no lane divides by zero, even one that is switched off.
"""

import itertools
import math

import numpy as np

from lanewise.ir import cooperates, numerics
from lanewise.ir.evaluate import evaluate


class MaskedMachine:
    """`arrays` maps each buffer to a NumPy array. `watch(instr, mask, values)` sees each value and branch."""

    def __init__(self, program, arrays, grid, watch=None):
        self.program, self.arrays, self.grid = program, arrays, grid
        self.watch = watch or (lambda *seen: None)
        self.values = {}
        self.places = {buffer: _places(array) for buffer, array in arrays.items()}
        size = program.workgroup_size
        if cooperates(program):
            groups = [count // side for count, side in zip(grid, size, strict=True)]
            local, group = _coordinates(size), _coordinates(groups)
            together, repeats = math.prod(size), math.prod(groups)
            self.positions = {
                "local_id": np.tile(local, repeats),
                "group_id": group.repeat(together, axis=1),
                "lane_id": {None: np.tile(np.arange(together) % 32, repeats)},
            }
            self.launched = np.ones(together * repeats, bool)
        else:
            ids = _coordinates((-(-grid[0] // 32) * 32, *grid[1:]))
            together, self.positions, self.launched = 1, {"global_id": ids}, ids[0] < grid[0]
        self.count = len(self.launched)
        self.owners = {"local": np.arange(self.count), "shared": np.arange(self.count) // together}
        self.scratch = {a: np.full((self.count, a.size), 77, a.dtype.carrier) for a in program.arrays}

    def run(self):
        with np.errstate(all="ignore"):
            self.block(self.program.body, self.launched, None)

    def block(self, block, mask, continued):
        for instr in block:
            if not mask.any():
                break
            args = [self.values[arg] for arg in instr.args]
            if instr.op == "if":
                self.watch(instr, mask, args[0])
                yes = self.block(instr.blocks[0], mask & args[0], continued)
                mask = yes | self.block(instr.blocks[1], mask & ~args[0], continued)
            elif instr.blocks:
                self.loop(instr, mask, args)
            elif instr.op in ("break", "continue"):
                continued |= mask & (instr.op == "continue")
                mask = np.zeros_like(mask)
            elif instr.op == "set":
                self.values[instr.args[0]] = np.where(mask, args[1], args[0])
            elif (value := self.compute(instr, mask, args)) is not None:
                self.values[instr] = np.broadcast_to(value, self.count).astype(instr.dtype.carrier)
                self.watch(instr, mask, self.values[instr])
        return mask

    def loop(self, instr, mask, args):
        for trip in itertools.count():
            if args:
                start, stop, step = (arg.astype(object) for arg in args)
                counter = start + trip * step
                mask = mask & ((step > 0) & (counter < stop) | (step < 0) & (counter > stop))
                self.values[instr] = args[0] + args[2] * args[2].dtype.type(trip)
            if not mask.any():
                return
            self.watch(instr, mask, self.values.get(instr))
            continued = np.zeros_like(mask)
            mask = self.block(instr.blocks[0], mask, continued) | continued

    def compute(self, instr, mask, args):
        match instr.op:
            case "const":
                return numerics.from_bits(instr.attr, instr.dtype)
            case "var" | "get":
                return args[0]
            case "global_id" | "local_id" | "group_id" | "lane_id":
                return self.positions[instr.op][instr.attr]
            case "grid":
                return self.grid[instr.attr]
            case "extent":
                return self.arrays[instr.ref].shape[instr.attr]
            case "stride":
                return self.arrays[instr.ref].strides[instr.attr] // instr.ref.dtype.itemsize
            case "barrier":
                return None
            case "require":
                assert args[1][mask].all(), "an error is reported"
                return None
            case "read" | "write" | "atomic_add":
                return self.access(instr, mask & args[1], args[0], args[2])
            case "quot" | "rem":
                assert args[1].all(), "a lane divides by zero"
        return evaluate(instr, args)

    def access(self, instr, mask, offsets, operand):
        result = operand.copy() if instr.op == "read" else np.zeros_like(operand)
        if instr.ref.space == "global":
            array = self.arrays[instr.ref]
            places = self.places[instr.ref]
        for lane in np.flatnonzero(mask):
            if instr.ref.space == "global":
                at = places[offsets[lane]]
            else:
                assert 0 <= offsets[lane] < instr.ref.size
                array, at = self.scratch[instr.ref], (self.owners[instr.ref.space][lane], offsets[lane])
            result[lane] = array[at]
            if instr.op != "read":
                array[at] = operand[lane] + array[at] if instr.op == "atomic_add" else operand[lane]
        return None if instr.op == "write" else result


def _coordinates(sizes):
    """Every (x, y, z) of a box, as three rows, with x fastest."""
    return np.indices(tuple(sizes)[::-1]).reshape(3, -1)[::-1]


def _places(array):
    """The indices of the element at each offset."""
    steps = [stride // array.itemsize for stride in array.strides]
    return {sum(map(int.__mul__, at, steps)): at for at in np.ndindex(array.shape)}
