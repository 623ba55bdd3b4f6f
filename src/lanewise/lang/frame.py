"""One inlined call: its variables, and the shapes of control that move them."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

from lanewise.errors import Site
from lanewise.ir import Block, DType, Instr
from lanewise.lang.context import Context
from lanewise.lang.exits import Target
from lanewise.lang.function import Func
from lanewise.lang.joins import Path, Variables, join
from lanewise.lang.structs.objects import Snapshots

Action = Callable[[], None]


class Frame:
    def __init__(self, ctx: Context, function: Func, variables: Variables, call: Site | None) -> None:
        self.ctx, self.function, self.variables = ctx, function, variables
        self.pins: dict[str, DType] = {}
        self.is_live = True
        """False after a jump, where nothing runs."""
        self.is_kernel = False
        self.has_exits = False
        self.returns = Target()
        self.loops: list[tuple[Target, Target]] = []
        """Where `break` and `continue` lead in each open loop."""
        self.unrolling: tuple[int, ...] = ()
        """Which iteration of each open unrolled loop this is."""
        self.loop_forms: dict[Any, Any] = {}
        self.call = call
        """The user's line that led here, if there is one."""
        self.regions = (*ctx.site.regions, function.region) if function.region else ctx.site.regions
        self._shown_at = ctx.site._replace(regions=self.regions) if function.is_library else None

    def at(self, node: ast.stmt | ast.expr) -> None:
        """Attribute what is emitted next, and any fault, to `node`."""
        self.ctx.site = self._shown_at or self.function.source.site(node, self.call, self.regions)

    def exit_to(self, target: Target) -> None:
        on_the_way: Block = []
        target.paths.append(Path(on_the_way, dict(self.variables)))
        self.ctx.block.append(Instr("exit", ref=target, blocks=(on_the_way,), site=self.ctx.site))
        self.is_live = False

    def scope(self, target: Target, body: Action) -> None:
        """Compile `body`, whose end is `target`."""
        ctx, before, site = self.ctx, dict(self.variables), self.ctx.site
        snapshots = Snapshots(ctx)
        block: Block = []
        with ctx.inside(block):
            body()
            if self.is_live and target.paths:
                self.exit_to(target)
        ctx.site = site
        if len(target.paths) == 1 and block[-1].ref is target:
            block.pop()
            self.variables, self.is_live = target.paths.pop().variables, True
        if not target.paths:
            ctx.block += block
            return
        self.has_exits = self.is_live = True
        self.variables = join(
            ctx, Instr("scope", ref=target, blocks=(block,), site=site), target.paths, before, snapshots
        )

    def branch(self, condition: Instr | bool, if_true: Action, if_false: Action) -> None:
        if isinstance(condition, bool):
            return if_true() if condition else if_false()
        ctx, before, site = self.ctx, self.variables, self.ctx.site
        construct = Instr("if", (condition,), blocks=([], []), site=site)
        paths, snapshots = [], Snapshots(ctx)
        for block, arm in zip(construct.blocks, (if_true, if_false), strict=True):
            self.variables, self.is_live = dict(before), True
            with ctx.nested(block):
                arm()
            if self.is_live:
                paths.append(Path(block, self.variables))
        ctx.site, self.is_live = site, bool(paths)
        if len(paths) == 1:
            # The other arm jumps away, so this one can follow the `if`, where its values stay visible.
            ctx.append(construct)
            ctx.block += paths[0].block
            paths[0].block.clear()
            self.variables = paths[0].variables
        else:
            self.variables = join(ctx, construct, paths, before, snapshots)
        return None
