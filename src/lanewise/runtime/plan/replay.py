"""A plan's launches, written out so that a shortcut can repeat them on other addresses and scalars."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from lanewise.analysis.facts import ALIGNMENT
from lanewise.backends.interface import View
from lanewise.backends.script import Script
from lanewise.graph.fusion.demand import Storage
from lanewise.graph.fusion.lowering import Binding, Region
from lanewise.graph.fusion.planning import Plan
from lanewise.graph.model.nodes import Node
from lanewise.graph.trace.operands import host_value
from lanewise.runtime.call.arguments import Arguments
from lanewise.runtime.call.dispatch import Body
from lanewise.runtime.call.signature import rebuilt
from lanewise.runtime.kernels.specialization import Launched, write_marks
from lanewise.runtime.plan.streams import writing_in_order

_TRIFLING_BYTES = 256 << 10


def replay_of(plan: Plan, launched: Sequence[Launched | None], arguments: Arguments, structure: Any) -> Body | None:
    """`structure` is the function's result, with a storage's number in place of each array."""
    launches = [each for each in launched if each is not None]
    if len(launches) < len(plan.stages) or not arguments.library.quick_key:
        return None
    # A replay makes all its temporaries at once, which must not take much more memory than the full call does.
    live = itertools.accumulate(n for stage in plan.stages for n in (_bytes_of(stage.fresh), -_bytes_of(stage.spent)))
    if sum(_bytes_of(stage.fresh) for stage in plan.stages) > 1.1 * max(live, default=0) + _TRIFLING_BYTES:
        return None

    def write(script: Script, words: list[str], arrays: list[str]) -> None:
        numbers = [k for k, value in enumerate(arguments.values) if isinstance(value, View)]
        word_of: dict[int | Node, str] = dict(enumerate(words))
        array_of = dict(zip(numbers, arrays, strict=True))
        _allocate(script, plan, arguments, word_of, array_of)
        for node in plan.scalars:
            word_of[node] = _scalar(script, node, word_of)
        with writing_in_order(script, arguments) as stream:
            for launch, stage in zip(launches, plan.stages, strict=True):
                launch.write(script, [_word(script, binding, word_of) for binding in stage.bindings], stream)
        write_marks(script, arguments, arrays, [numbers.index(x.number) for x in plan.outputs if x.number in numbers])
        script.add(f"return {_result(script, structure, array_of)}")

    return write


def _bytes_of(storages: Sequence[Storage]) -> int:
    return sum(each.node.size * each.node.type.itemsize for each in storages)


def _allocate(
    script: Script, plan: Plan, arguments: Arguments, word_of: dict[int | Node, str], array_of: dict[int, str]
) -> None:
    library, storages = arguments.library, [*plan.outputs, *(each for stage in plan.stages for each in stage.fresh)]
    script.names |= library.quick_names()
    for storage in (each for each in storages if each.number not in array_of):
        number, node = storage.number, storage.node
        make = script.bind(library.allocator(node.shape, storage.strides, node.type, arguments.device))
        with script.block("try"):
            array_of[number] = script.let(f"{make}()")
        # The full call frees what it can, and has the error message.
        script.add("except (MemoryError, RuntimeError): return MISSED")
        word_of[number] = script.let(library.quick_address.format(array_of[number]))
        script.add(f"if {word_of[number]} % {ALIGNMENT}: return MISSED")


def _scalar(script: Script, node: Node, word_of: dict[int | Node, str]) -> str:
    if node.op != "host":
        return script.bind(node.attr) if node.op == "literal" else word_of[node.attr]
    operands = ", ".join(word_of[arg] for arg in node.args)
    return script.let(f"{script.bind(host_value)}({script.bind(node)}, [{operands}])")


def _word(script: Script, binding: Binding, word_of: dict[int | Node, str]) -> str:
    if not isinstance(binding, Region):
        return word_of[binding] if isinstance(binding, Node) else script.bind(binding)
    address, offset = word_of[binding.storage.number], binding.form.offset * binding.storage.node.type.itemsize
    return f"{address} + {script.bind(offset)}" if offset else address


def _result(script: Script, structure: Any, array_of: dict[int, str]) -> str:
    if not isinstance(structure, tuple | list | dict):
        return "None" if structure is None else array_of[structure]
    parts = structure.values() if isinstance(structure, dict) else structure
    items = "".join(f"{_result(script, part, array_of)}, " for part in parts)
    return f"({items})" if type(structure) is tuple else f"{script.bind(rebuilt)}({script.bind(structure)}, [{items}])"
