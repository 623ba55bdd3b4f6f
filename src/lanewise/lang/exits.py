"""Jumps out of any depth, turned into the IR's branches and single-level breaks.

While a function is compiled, `return`, `break` and `continue` are all an `exit` instruction that names a
`Target`, and owns a block for what must be done on the way. A `scope` is a block whose end is a target.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from lanewise.ir import Block, Instr, walk
from lanewise.ir.instructions import LOOPS
from lanewise.ir.types import bool_
from lanewise.lang.context import Context
from lanewise.lang.joins import Path

_DEEPEST_BRANCHES = 12
"""Each early exit that becomes a branch nests the rest one level deeper. Past this, breaks are used."""


@dataclass(eq=False)
class Target:
    paths: list[Path] = field(default_factory=list)


@dataclass(eq=False)
class LoopTargets:
    """The `ref` of a loop until its exits are resolved."""

    end: Target
    next: Target | None
    flags: dict[Target, Instr] = field(default_factory=dict)
    """For each target outside the loop, the slot that says to go on to it."""


def resolve(ctx: Context, block: Block, loop: LoopTargets | None = None) -> Block:
    """`block` without `scope` and `exit` instructions."""
    resolved: Block = []
    for instr in block:
        if instr.op == "scope":
            branches = _as_branches(instr.blocks[0], instr.ref, _DEEPEST_BRANCHES)
            if branches is not None:
                resolved += resolve(ctx, branches, loop)
                continue
            # The loop starts late, so that a barrier before the first exit stays under uniform control.
            body = instr.blocks[0]
            first = next(k for k, inner in enumerate(body) if _leads_to(inner, instr.ref))
            resolved += resolve(ctx, body[:first], loop)
            instr = Instr("loop", ref=LoopTargets(instr.ref, None), blocks=(body[first:],), site=instr.site)
        if instr.op == "exit":
            assert loop is not None
            resolved += instr.blocks[0] + _jump(ctx, instr, loop)
        elif instr.op in LOOPS and instr.ref is not None:
            resolved += _resolve_loop(ctx, instr, loop)
        else:
            instr.blocks = tuple(resolve(ctx, inner, loop) for inner in instr.blocks)
            resolved.append(instr)
    return resolved


def _jump(ctx: Context, exit_: Instr, loop: LoopTargets) -> Block:
    target, site = exit_.ref, exit_.site
    if target is loop.next or target is loop.end:
        return [Instr("continue" if target is loop.next else "break", site=site)]
    if target not in loop.flags:
        loop.flags[target] = Instr("var", (ctx.const(False, bool_),), bool_, site=site)
    return [Instr("set", (loop.flags[target], ctx.const(True, bool_)), site=site), Instr("break", site=site)]


def _resolve_loop(ctx: Context, instr: Instr, outer: LoopTargets | None) -> Block:
    targets, instr.ref = instr.ref, None
    body = resolve(ctx, instr.blocks[0], targets)
    instr.blocks = (body[:-1] if body and body[-1].op == "continue" else body,)
    resolved = [*targets.flags.values(), instr]
    for target, flag in targets.flags.items():
        assert outer is not None
        is_leaving = Instr("get", (flag,), bool_, site=flag.site)
        onward = _jump(ctx, Instr("exit", ref=target, site=flag.site), outer)
        resolved += is_leaving, Instr("if", (is_leaving,), blocks=(onward, []), site=flag.site)
    return resolved


def _as_branches(block: Block, target: Target, depth: int) -> Block | None:
    """`block` with what follows each exit moved into the other arm of its `if`, where that can be done."""
    for position, instr in enumerate(block):
        if instr.op == "exit" and instr.ref is target:
            return block[:position] + instr.blocks[0]
        if not _leads_to(instr, target):
            continue
        if instr.op != "if" or depth == 0:
            return None
        rest = block[position + 1 :]
        if rest and rest[0].ref is target and not rest[0].blocks[0]:
            rest = []
        staying = [arm for arm in instr.blocks if not _always_leaves(arm)]
        if rest and len(staying) > 1:
            return None
        arms = [_as_branches(arm if _always_leaves(arm) else arm + rest, target, depth - 1) for arm in instr.blocks]
        if arms[0] is None or arms[1] is None:
            return None
        return [*block[:position], Instr("if", instr.args, blocks=(arms[0], arms[1]), site=instr.site)]
    return block


def _leads_to(instr: Instr, target: Target) -> bool:
    return bool(instr.blocks) and any(inner.ref is target for inner in walk([instr]))


def _always_leaves(block: Block) -> bool:
    if not block:
        return False
    return block[-1].op == "exit" or (block[-1].op == "if" and all(map(_always_leaves, block[-1].blocks)))
