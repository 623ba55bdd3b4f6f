"""A plan's launches, prepared so that a shortcut can repeat them on other addresses and scalars."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from lanewise.analysis.facts import ALIGNMENT
from lanewise.backends.interface import View
from lanewise.graph.demand import Storage
from lanewise.graph.lowering import Binding, Region
from lanewise.graph.nodes import Node
from lanewise.graph.operands import host_value
from lanewise.graph.plan import Plan
from lanewise.graph.signature import map_leaves
from lanewise.runtime.arguments import Arguments
from lanewise.runtime.launch import Launched
from lanewise.runtime.shortcuts import MISSED, Run
from lanewise.runtime.streams import repeating_in_order

_TRIFLING_BYTES = 256 << 10


def replay_of(plan: Plan, launched: Sequence[Launched | None], arguments: Arguments, structure: Any) -> Run | None:
    """`structure` is the function's result, with a storage's number in place of each array."""
    library, device, count = arguments.library, arguments.device, len(arguments.values)
    temporaries = [storage for stage in plan.stages for storage in stage.fresh]
    prepared = [each.prepare() for each in launched if each is not None]
    if len(prepared) < len(plan.stages) or not library.quick_key:
        return None
    # A replay makes all its temporaries at once, which must not take much more memory than the full call does.
    live = itertools.accumulate(n for stage in plan.stages for n in (_bytes_of(stage.fresh), -_bytes_of(stage.spent)))
    if _bytes_of(temporaries) > 1.1 * max(live, default=0) + _TRIFLING_BYTES:
        return None
    fresh = [*(each for each in plan.outputs if each.number >= count), *temporaries]
    makers = [library.allocator(each.node.shape, each.strides, each.node.type, device) for each in fresh]
    words = _Words(plan, count, [each.number for each in fresh])
    stages = [(relaunch, words.picker(stage.bindings)) for relaunch, stage in zip(prepared, plan.stages, strict=True)]
    numbers = [k for k, value in enumerate(arguments.values) if isinstance(value, View)]
    places = {number: k for k, number in enumerate([*numbers, *(each.number for each in fresh)])}
    given = [places[each.number] for each in plan.outputs if each.number < count]
    marks = [(k, arguments.arrays[k][0].mark_written) for k in given if arguments.arrays[k][0].tracks_writes]
    address, current_stream, fixed, computed = library.address, library.stream, words.fixed, words.computed
    result = _assembler(map_leaves(places.get, structure))

    def repeat(words: list[int], arrays: list[Any]) -> Any:
        try:
            for make in makers:
                arrays.append(array := make())
                words.append(word := address(array))
                if word % ALIGNMENT:
                    return MISSED
        except (MemoryError, RuntimeError):  # The full call frees what it can, and has the error message.
            return MISSED
        words += fixed
        for node, operands in computed:
            words.append(host_value(node, [words[k] for k in operands]))
        stream = current_stream(device)
        for relaunch, pick in stages:
            relaunch(pick(words), stream)
        for k, mark in marks:
            mark(arrays[k])
        return result(arrays)

    return repeating_in_order(arguments, repeat)


def _bytes_of(storages: Sequence[Storage]) -> int:
    return sum(each.node.size * each.node.type.itemsize for each in storages)


def _assembler(structure: Any) -> Callable[[list[Any]], Any]:
    if type(structure) is int:
        return operator.itemgetter(structure)
    return lambda arrays: map_leaves(lambda k: None if k is None else arrays[k], structure)


class _Words:
    """Numbers a replay's words: the call's own, the new arrays' addresses, `fixed`, and then `computed`."""

    def __init__(self, plan: Plan, count: int, fresh: Sequence[int]) -> None:
        self._storages = {number: k for k, number in enumerate([*range(count), *fresh])}
        sizes = [each for stage in plan.stages for each in stage.bindings if isinstance(each, int)]
        self.fixed = list({*sizes, *(node.attr for node in plan.scalars if node.op == "literal")})
        self._fixed = {bits: len(self._storages) + k for k, bits in enumerate(self.fixed)}
        hosts = [node for node in plan.scalars if node.op == "host"]
        self._computed = {node: len(self._storages) + len(self.fixed) + k for k, node in enumerate(hosts)}
        self.computed = [(node, [self._place(arg) for arg in node.args]) for node in hosts]

    def _place(self, binding: Binding) -> int:
        if isinstance(binding, Region):
            return self._storages[binding.storage.number]
        if not isinstance(binding, Node):
            return self._fixed[binding]
        if binding.op == "host":
            return self._computed[binding]
        return self._fixed[binding.attr] if binding.op == "literal" else int(binding.attr)

    def picker(self, bindings: Sequence[Binding]) -> Callable[[list[int]], Sequence[int]]:
        """What gives one launch's words, from all of them."""
        places = [self._place(binding) for binding in bindings]
        offsets = [
            each.form.offset * each.storage.node.type.itemsize if isinstance(each, Region) else 0 for each in bindings
        ]
        if len(places) > 1 and not any(offsets):
            return operator.itemgetter(*places)
        return lambda words: [words[place] + offset for place, offset in zip(places, offsets, strict=True)]
