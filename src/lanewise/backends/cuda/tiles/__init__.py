"""Tiles on tensor cores.

A program becomes two, which share a block. Hidden *producer* threads run just the control flow and index arithmetic
that lead to the operands of products, and copy those into rings of stages in shared memory. The program's own threads
are the *consumers*. They wait for a stage before its first use, and release it after its last.
"""

from __future__ import annotations

from typing import NamedTuple

from lanewise.analysis.facts import Facts
from lanewise.backends.cuda.kernel_interface import TileBlock
from lanewise.backends.cuda.target import Target
from lanewise.backends.cuda.tiles import device_code, preparation
from lanewise.backends.cuda.tiles.consumer import Consumer
from lanewise.backends.cuda.tiles.pipeline import Pipeline
from lanewise.backends.cuda.tiles.producer import Producer
from lanewise.backends.cuda.tiles.tensor_maps import TensorMap
from lanewise.errors import CompileError
from lanewise.ir import Emitter, Program, walk
from lanewise.ir.types import bool_
from lanewise.passes.tiles.expansion import hopper_depth
from lanewise.passes.tiles.fragments import expand_in_fragments
from lanewise.passes.tiles.ordering import order_accesses


class Expanded(NamedTuple):
    """Programs with no tiles, and what their kernel needs besides."""

    consumer: Program
    producer: Program | None = None
    pipeline: Pipeline | None = None
    header: str = ""

    @property
    def block(self) -> TileBlock | None:
        if (pipeline := self.pipeline) is None:
            return None
        return TileBlock(pipeline.consumers, pipeline.producers, pipeline.blocks, len(self.tensor_maps))

    @property
    def tensor_maps(self) -> tuple[TensorMap, ...]:
        return tuple(self.pipeline.tensor_maps) if self.pipeline else ()


def expand(program: Program, facts: Facts, target: Target) -> Expanded:
    """For a program with tiles and explicit checks."""
    program = order_accesses(program, facts)
    is_portable = any(hopper_depth(instr) > 1 for instr in walk(program.body) if instr.op == "tile_dot")
    if not target.has_tensor_cores or (is_portable and not target.is_hopper):
        return Expanded(expand_in_fragments(program, facts, target.shared_bytes))
    program = preparation.prepare(program, target)
    try:
        pipeline = Pipeline(program, facts, target)
    except CompileError:  # Each array has its own ring, while staged operands take turns in one place.
        pipeline = Pipeline(program, facts, target, fetches_ahead=False)
    consumer = Consumer(pipeline)
    programs = consumer.run(), Producer(pipeline).run() if pipeline.producers else None
    return Expanded(*programs, pipeline, "\n".join([device_code.header(target.is_hopper), *consumer.definitions]))


def join(consumer: Program, producer: Program | None, pipeline: Pipeline | None) -> Program:
    """One program that is both of two lowered ones, each for its own threads."""
    if pipeline is None or not pipeline.region.size:
        return consumer
    emitter = Emitter(consumer.workgroup_size)
    emitter.arrays = list(dict.fromkeys([pipeline.region, *consumer.arrays, *(producer.arrays if producer else ())]))
    if producer is None:
        emitter.block = consumer.body
        return emitter.finish_like(consumer)
    emitter.emit("inline", attr=pipeline.setup())
    test = f"lw_subgroup() * 32 >= {pipeline.consumers}"
    roles = emitter.control("if", emitter.emit("inline_value", dtype=bool_, attr=test))
    for block, role, code in zip(roles.blocks, (producer, consumer), pipeline.handovers(), strict=True):
        with emitter.inside(block):
            if code:
                emitter.emit("inline", attr=code)
            emitter.block += role.body
    if pipeline.blocks > 1:  # The other block may still be arriving at this one's barriers.
        emitter.emit("inline", attr="lw_meet_pair();")
    return emitter.finish_like(consumer)
