"""The steps of a loop or a branch. A body is planned as a function is that writes its arguments: the slots' memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from lanewise.backends.layout import dense_strides
from lanewise.graph.fusion.grouping import Group
from lanewise.graph.fusion.storage import Storage
from lanewise.graph.model.nodes import Node
from lanewise.graph.primitives.control import Body
from lanewise.runtime.plan.builder import PlanBuilder
from lanewise.runtime.plan.steps import Branch, Move, Operand, Repeat, Scalar, Step, Swap, arrays_of, pinned

if TYPE_CHECKING:
    from lanewise.graph.fusion.emission import Emission

_OWN_MEMORY = "a loop exchanges this array with another, and so needs it in memory of its own"
_TWIN = "a stencil in the loop reads one copy of this array, and writes the other"


def can_swap(builder: PlanBuilder, *places: Storage) -> bool:
    """Whether these are whole buffers of one type."""
    kind = places[0].region.type
    return all(x.region.type == kind == builder.buffers.get(x.number) and not (x.offset or x.shifts) for x in places)


def add_control(outer: Emission, builder: PlanBuilder, group: Group) -> None:
    assert group.call is not None
    callee, arrays = group.call.attr, iter(group.reads)
    control, targets = callee.control, {each.node.attr: each for each in group.roots}
    head, *given = (outer.scalar(arg) if arg.is_scalar else next(arrays) for arg in group.call.args)
    assert not isinstance(head, Storage)
    firsts, free = given[: len(given) - len(callee.free)], given[len(given) - len(callee.free) :]
    bound = {node: _place(builder, each) for node, each in zip(callee.free, free, strict=True)}
    homes = {k: each for k, each in targets.items() if not each.node.is_scalar}
    if control.kind == "branch":
        numbers = {k: each.number for k, each in targets.items() if k not in homes}
        builder.steps += [Move([0] * len(numbers), list(numbers.values()))] if numbers else []
        bodies = [_body(outer, builder, body, bound, control.inits, homes, numbers)[0] for body in control.bodies]
        builder.steps.append(Branch([head], bodies))
        return
    (body,), counter = control.bodies, builder.new_number()
    numbers = {k: targets[k].number if k in targets else builder.new_number() for k in callee.slots if k not in homes}
    builder.steps += [Move(firsts, list(numbers.values()))] if numbers else []  # type: ignore[arg-type]
    # Only the plan's own buffers can change places. Whether any has to is known once the body is planned.
    lent = {k: x for k, x in homes.items() if not can_swap(builder, x) and (control.moves(k) or _is_plain(x))}
    for k, home in lent.items():
        homes[k] = outer.temporary(home.node)
        builder.declare(homes[k].number, homes[k].region.type)
    bound |= {body.params[k]: number for k, number in numbers.items()} | {body.params[-1]: counter}
    repeated = [k for k, home in homes.items() if can_swap(builder, home) and not control.moves(k)]
    steps, twins = _body(outer, builder, body, bound, body.params, homes, numbers, repeated)
    own = set(map(builder.resolved, pinned(steps)))
    for k in [k for k, home in lent.items() if homes[k].number not in own and _is_plain(home)]:
        builder.rename(homes[k].number, lent.pop(k).number)
    for k, home in lent.items():
        outer.copy(home, homes[k], _OWN_MEMORY)
    for k, twin in twins.items():
        source = replace(homes[k], whole=None, since=0, until=1)
        outer.copy(source, replace(source, number=twin.number, name=twin.name), _TWIN)
    flags = [] if control.flag is None else [Scalar(numbers[control.flag])]
    builder.steps.append(Repeat([head, *flags], [steps], counter))
    for k, home in lent.items():
        outer.copy(homes[k], home, _OWN_MEMORY)


def _is_plain(home: Storage) -> bool:
    """Whether it lies in its memory as a new array would."""
    return home.strides == dense_strides(home.node.shape) and not (home.offset or home.shifts)


def _place(builder: PlanBuilder, given: Storage | Operand) -> Storage | int:
    if isinstance(given, int):
        builder.steps.append(Move([given], [number := builder.new_number()]))
        return number
    return given if isinstance(given, Storage) else given.number


def _body(
    outer: Emission,
    builder: PlanBuilder,
    body: Body,
    bound: Mapping[Node, Storage | int],
    olds: Sequence[Node | None],
    homes: Mapping[int, Storage],
    numbers: Mapping[int, int],
    repeated: Sequence[int] = (),
) -> tuple[list[Step], dict[int, Storage]]:
    """The steps, and the twins of those `repeated` slots that get one.

    `olds` has the node that each slot's home holds at the start. `numbers` are those of the scalar slots.
    """
    emission, known = outer.nested(), set(builder.buffers)
    graph = emission.graph
    for node, place in bound.items():
        graph.bind(node, place)
    inputs = {k: graph.memory(home, olds[k]) for k, home in homes.items()}
    graph.add(body.results[k] for k in (*homes, *numbers))
    values = {k: graph[body.results[k]] for k in homes}
    places = _places(builder, inputs, values)
    writes = {inputs[place]: replace(inputs[place], node=values[k]) for k, place in places.items()}
    staying = [inputs[k] for k in repeated if places[k] == k]
    with builder.nested() as steps:
        scalars = emission.emit(writes, {}, [graph[body.results[k]] for k in numbers], staying)
        for k in places:
            if (place := places[k]) != k:
                steps.append(Swap([inputs[k].region, inputs[place].region]))
                places.update({other: place for other in places if places[other] == k} | {k: k})
        steps += [Move(scalars, list(numbers.values()))] if numbers else []
    _share_temporaries(builder, steps, builder.buffers.keys() - known)
    return steps, {k: emission.twins[x] for k, x in inputs.items() if x in emission.twins}


def _places(builder: PlanBuilder, inputs: Mapping[int, Storage], values: Mapping[int, Node]) -> dict[int, int]:
    """In which slot's memory each slot's value is made. A write to another slot's array stays there, as in a swap."""
    slots, places = {each.node: k for k, each in inputs.items()}, dict[int, int]()
    roots = {k: slots.get(_root(node)) for k, node in values.items()}
    places.update({k: k for k in values if roots[k] == k})
    for k, root in roots.items():
        if k not in places and root is not None and root not in places.values():
            places.update({k: root} if can_swap(builder, inputs[k], inputs[root]) else {})
    for k in sorted(values.keys() - places.keys(), key=lambda k: k in places.values()):
        spare = (j for j in (k, *values) if j not in places.values())
        places[k] = next(j for j in spare if j == k or can_swap(builder, inputs[k], inputs[j]))
    return places


def _root(node: Node) -> Node:
    while node.op == "update":
        node = node.args[0]
    return node


def _share_temporaries(builder: PlanBuilder, steps: Sequence[Step], own: set[int]) -> None:
    """A body's buffers all last as long as its loop, so those that are never used together become one."""
    own -= set(map(builder.resolved, pinned(steps)))
    uses = [own.intersection(map(builder.resolved, arrays_of(step))) for step in steps]
    last = {number: k for k, numbers in enumerate(uses) for number in numbers}
    spare, seen = defaultdict[int, list[int]](list), set[int]()
    for k, numbers in enumerate(uses):
        for number in sorted(numbers - seen):
            if free := spare[builder.buffers[number].nbytes]:
                builder.rename(number, free.pop())
        seen |= numbers
        for number in sorted(each for each in numbers if last[each] == k):
            spare[builder.buffers[builder.resolved(number)].nbytes].append(builder.resolved(number))
