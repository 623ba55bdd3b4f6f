"""A forward call that keeps what its gradient needs, and the backward pass that belongs to it.

The backward pass is added to the forward call's own graph, so it never runs the function again. It computes again what
is cheap, from the arguments, and takes the results of products and of other calls as they were saved.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from lanewise.backends.interface import HOST, View
from lanewise.backends.layout import dense_strides
from lanewise.errors import ArgumentError
from lanewise.graph import primitives
from lanewise.graph.functions.function import ArrayFunction
from lanewise.graph.grad.reverse import Derivative, is_float, moving
from lanewise.graph.model.nodes import Graph, Node
from lanewise.graph.model.trace import Output, Trace, WriteBack
from lanewise.graph.primitives import leaves as leaf_nodes
from lanewise.graph.primitives.calls import callee_of
from lanewise.graph.primitives.views import overlap_error
from lanewise.graph.trace.traced import Traced
from lanewise.graph.trace.tracing import Tracing
from lanewise.runtime.call.binding import positional_signature
from lanewise.runtime.call.function import apply
from lanewise.runtime.call.signature import Convention, Signature
from lanewise.runtime.call.trees import Path, flatten, item_at, leaves, map_leaves, rebuilt, unflatten


@dataclass(frozen=True)
class Input:
    """One of a call's values, or an array that the function captures."""

    path: Path = ()
    fetch: Callable[[], Any] | None = None

    def among(self, values: Sequence[Any]) -> Any:
        return item_at(values, self.path) if self.fetch is None else self.fetch()


@dataclass(frozen=True)
class _Item:
    """One of the arrays that a `Taped` function gives."""

    position: int
    finish: Callable[[Any], Any] | None = None


@dataclass(eq=False)
class Record:
    """What a `Taped` function gives beside its arrays. It serves every call that shares the trace."""

    backward: Backward
    inputs: list[Input]
    """What `backward` takes first. Then come the last `saved` of the arrays."""
    saved: int
    results: Any
    stored: list[_Item | Input]
    writes: list[tuple[Input, int, bool]]
    """The tensors that the function changes, each with its new value's position, and whether autograd is to know."""
    unmoved: list[int]
    """The positions of the arrays through which no gradient flows."""
    write_back: WriteBack | None

    borrowed: Sequence[Callable[[], Any]]
    is_retraced: bool

    def functions(self) -> list[Any]:
        """The functions that the backward pass calls. Whoever may run it must keep them alive."""
        return [each() for each in self.borrowed]

    def outline(self) -> Any:
        """All that `deliver` and the writes rely on. A record in the result that has gradients equals only itself."""

        def outlined(each: Any) -> Any:
            return each.outline() if isinstance(each, Record) and not each.backward.is_by_any else each

        return map_leaves(outlined, self.results), self.saved, [(x.path, *rest) for x, *rest in self.writes]

    def needs(self, values: Sequence[Any], arrays: Sequence[Any]) -> list[Any]:
        """What the backward pass takes before the gradients."""
        return [*(each.among(values) for each in self.inputs), *arrays[len(arrays) - self.saved :]]

    def deliver(self, values: Sequence[Any], arrays: Sequence[Any]) -> Any:
        """Make the function's changes to Python's state, and give its result."""

        def found(each: Any) -> Any:
            if isinstance(each, _Item):
                return arrays[each.position] if each.finish is None else each.finish(arrays[each.position])
            return each.among(values) if isinstance(each, Input) else each

        result = map_leaves(found, self.results)
        if self.write_back is not None:
            self.write_back(values, list(map(found, self.stored)))
        return result


class Taped(ArrayFunction):
    """A function that gives a flat tuple of arrays and a `Record`.

    For autograd, `wanted` has the paths of the tensors that need gradients. Autograd notices a change to a tensor, so
    none is copied, and it must make the writes itself. Otherwise `wanted` counts the leading arguments, which
    `lw.vjp` differentiates by, and an array that the backward pass needs is copied.
    """

    def __init__(self, function: ArrayFunction, wanted: tuple[Path, ...] | int) -> None:
        self._function, self._wanted = function, wanted
        self._prepare_as(function)

    @classmethod
    def of(cls, function: ArrayFunction, wanted: tuple[Path, ...] | int) -> ArrayFunction:
        return function._derived.get(wanted) or function._derived.setdefault(wanted, cls(function, wanted))

    def _graph(self) -> Graph | None:
        return self._function._graph()

    def _record(self, tracing: Tracing) -> Tracing:
        tracing.is_taped = True
        tracing = self._function._record(tracing)
        if tracing.trace.spans:
            raise overlap_error()
        tracing.autocast = None
        with tracing.opened():
            _Taping(tracing, self.__name__, self._wanted).finish()
        return tracing


class _Taping:
    def __init__(self, tracing: Tracing, name: str, wanted: tuple[Path, ...] | int) -> None:
        self._tracing, self._trace, self._name, self._wanted = tracing, tracing.trace, name, wanted
        self._is_for_autograd = not isinstance(wanted, int)
        self._outputs: list[Output] = []
        self._given: dict[Output, int] = {}

    def finish(self) -> None:
        tracing, trace = self._tracing, self._trace
        results = map_leaves(self._listed, trace.results)
        stored = list(map(self._listed, trace.stored))
        left = [k for k in sorted(trace.writes) if self._is_versioned(k)]
        writes = [
            (self._input(k), self._added(trace.writes[k], trace.parameters[k]), k in trace.recorded) for k in left
        ]
        run = trace.needed_for([*(each.node for each in self._outputs), *trace.writes.values()])
        checked = {node: trace.graph.checks[node] for node in run if node in trace.graph.checks}
        needed = self._needed(set(run), checked)
        kept = {k: node for k, node in trace.parameters.items() if node in needed and self._lasts(k)}
        saved = [node for node in needed if node not in kept.values()]
        # PyTorch keeps what comes through an empty tensor in its graph, and gives zeros for it.
        moves = set(moving(self._variables(), [each.node for each in self._outputs], least_size=0))
        unmoved = [k for k, each in enumerate(self._outputs) if each.node not in moves]
        for node in saved:
            self._added(node, node)
        names = {node: tracing.arguments.names[k] for k, node in trace.parameters.items()}
        labels = {node: names.get(node, "saved") for node in (*kept.values(), *saved)}
        backward = Backward(self._name, self._derivative(), labels, checked)
        inputs, borrowed = list(map(self._input, kept)), trace.graph.borrowed
        if trace.retraced:  # Then the function may have made them, and nothing else has them.
            borrowed = [functools.partial(tuple, [each()]) for each in borrowed]
        record = Record(
            backward,
            inputs,
            len(saved),
            results,
            stored,
            writes,
            unmoved,
            trace.write_back,
            borrowed,
            bool(trace.retraced),
        )
        trace.results, trace.stored, trace.write_back = (tuple(self._outputs), record), [], None
        trace.writes = {k: node for k, node in trace.writes.items() if k not in left}
        trace.written.difference_update(left)

    def _listed(self, each: Any) -> Any:
        if not isinstance(each, Output):
            return each
        if each.same_as is not None:
            return self._input(each.same_as)
        if hasattr(each.finish, "__self__"):
            raise ArgumentError(
                "A result whose length or kind is computed has no gradient.", "return an array of a fixed shape."
            )
        if each not in self._given:
            self._given[each] = len(self._outputs)
            self._outputs.append(replace(each, finish=None))
        return _Item(self._given[each], each.finish)

    def _added(self, node: Node, like: Node) -> int:
        self._outputs.append(self._tracing.output(self._traced(node), layouts=[like.layout]))
        return len(self._outputs) - 1

    def _traced(self, node: Node) -> Traced:
        return Traced(self._trace.graph, node)

    def _input(self, number: int) -> Input:
        source = self._tracing.source(number)
        return Input(self._tracing.paths[number]) if source is None else Input(fetch=source.fetch)

    def _is_versioned(self, number: int) -> bool:
        return self._is_for_autograd and self._tracing.arguments.arrays[number][0].has_versions

    def _lasts(self, number: int) -> bool:
        """Whether the backward pass can take this parameter as the caller has it."""
        if self._trace.parameters[number].is_scalar or self._tracing.is_constant(number):
            return True
        return self._is_versioned(number) and number not in self._trace.written

    def _variables(self) -> set[Node]:
        return {x.node for x in leaves(self._derivative().args) if is_float(x)}

    def _derivative(self) -> Derivative:
        """For autograd it is that of all the arrays so far, by the wanted tensors."""
        tracing, trace, wanted = self._tracing, self._trace, self._wanted
        by_path = {path: self._traced(trace.parameters[k]) for k, path in tracing.paths.items()}
        if isinstance(wanted, int):
            blank = tracing.call.signature.walk(tracing.call.values, lambda _: None, rebuilt)
            args = unflatten(tuple(blank), by_path, by_path.values())[:wanted]
            result = map_leaves(lambda x: self._traced(x.node) if isinstance(x, Output) else None, trace.results)
        else:
            args, result = [by_path[path] for path in wanted], tuple(self._traced(x.node) for x in self._outputs)
        return Derivative(trace.graph, self._name, args, result)

    def _needed(self, run: set[Node], checked: dict[Node, Node]) -> list[Node]:
        """The parameters, products and calls' results that a backward pass can use. It is traced once to find them."""
        trace, derivative, variables = self._trace, self._derivative(), self._variables()
        parameters = list(trace.parameters.values())
        given = dict.fromkeys([*parameters, *filter(_is_saved, trace.graph.nodes)])
        seeded = [x.node for x in leaves(derivative.result) if is_float(x)]
        while True:
            try:
                gradients = _dry_run(derivative, seeded)
            except ArgumentError:  # The backward pass will say so, if it is asked for that gradient.
                made = [node for node in given if _is_called(node) and node.args[0] in run and node.size]
                made += [node for node in given if (node.op == "product" or _is_of_calls(node)) and node in run]
                return list(dict.fromkeys([*parameters, *made]))
            needed = [
                node for node in Trace(trace.graph, replacements=checked).needed_for(gradients, given) if node in given
            ]
            # A second derivative sends gradients to what was saved, where the first may have sent none.
            reached = set(moving(variables, seeded))
            others = [node for node in moving(variables, needed) if node in needed and node not in reached]
            if not (others := [x for x in others if not (x in variables or callee_of(x) or _is_of_calls(x))]):
                return needed
            seeded += others


def _dry_run(derivative: Derivative, seeded: Sequence[Node]) -> list[Node]:
    graph = derivative.graph
    views = (View(0, node.type, node.shape, dense_strides(node.shape), HOST, False, None) for node in seeded)
    seeds = tuple(leaf_nodes.parameter(graph, view) for view in views)
    flat = Derivative(graph, "", derivative.args, tuple(Traced(graph, node) for node in seeded))
    return [x.node for x in flatten(flat.pull(seeds, range(len(derivative.args))), Traced).values()]


def _is_saved(node: Node) -> bool:
    """Whether it is a product, or a call's or a kernel's result, as that comes or with its derivative."""
    if node.is_scalar:
        return False
    is_given_one = node.op == "result" and node.args[0].op == "custom"
    return node.op == "product" or _is_called(node.kind.operands(node)[0] if is_given_one else node)


def _is_called(node: Node) -> bool:
    return node.op == "result" and (node.args[0].op in ("call", "launch") or _is_of_calls(node))


def _is_of_calls(node: Node) -> bool:
    """Whether it is the result of a call for each item of a batch."""
    return node.op == "result" and node.args[0].op == "control" and node.args[0].attr.is_call


class Backward(ArrayFunction):
    """Takes what a `Record` says it needs, and then the arguments of `Derivative.pull`."""

    def __init__(self, name: str, derivative: Derivative, given: dict[Node, str], checked: dict[Node, Node]) -> None:
        self.__name__ = f"{name}_backward"
        self._derivative = derivative
        self._given = list(given)
        self._checked = checked
        labels = list[str]()
        for label in (*given.values(), "gradient", "wrt"):
            labels.append(f"{label}_{len(labels)}" if label in labels else label)
        pins = {label: node.type for label, node in zip(labels, given, strict=False) if node.is_scalar}
        self._prepare(positional_signature(f"v{k}" for k in range(len(labels))), {}, Convention.FUSED)
        self._signature = Signature(labels, pins, Convention.FUSED)

    @property
    def is_by_any(self) -> bool:
        """Whether the forward call wanted a gradient."""
        return bool(self._derivative.args)

    def _graph(self) -> Graph:
        return self._derivative.graph

    def _record(self, tracing: Tracing) -> Tracing:
        trace, args = tracing.trace, self._derivative.args
        for k, node in enumerate(self._given):
            if not node.is_scalar and (shape := tracing.arguments.view(k).shape) != node.shape:
                raise ArgumentError(
                    f"`{self.__name__}` was given an array of shape {shape}, where its forward call had {node.shape}.",
                    "trace the program again, with arrays like these.",
                )
        with tracing.opened():
            *_, gradient, wrt = tracing.values(self._given)
            found = self._derivative.pull(gradient, wrt)
            # Autograd would copy a gradient that is not laid out as its array is.
            arrays = flatten(found, Traced)
            outputs = [tracing.output(x, layouts=[item_at(args, path).node.layout]) for path, x in arrays.items()]
        trace.results = unflatten(found, arrays, outputs)
        trace.replacements |= self._checked  # The forward call has tested those indices.
        used = trace.needed_for(each.node for each in outputs)
        if {node for node in used if node.op in ("input", "argument")} - {*trace.parameters.values()}:
            raise ArgumentError(
                f"`{self.__name__}` needs a value that its forward call did not save.",
                "take this higher derivative with one `lw.vjp` inside another.",
            )
        return tracing

    def _trace(self, graph: Graph, values: Sequence[Any]) -> Any:
        """In another trace it is a step of its own, since its nodes belong to the graph of the forward call."""
        operands, wrt = flatten(tuple(values), Traced), values[-1]
        template, paths = unflatten(tuple(values), operands, [None] * len(operands)), list(operands)
        args = tuple(arg if k in wrt else None for k, arg in enumerate(self._derivative.args))
        wanted = {path: x for path, x in flatten(args, Traced).items() if is_float(x)}
        backend = graph.tracing.call.backend_name

        def run(*given: Any) -> list[Any]:
            return list(
                map(functools.partial(item_at, apply(self, unflatten(template, paths, given), backend)), wanted)
            )

        types = [(x.shape, x.dtype.concrete) for x in wanted.values()]
        results = primitives.call_host(self.__name__, run, list(operands.values()), types)
        blank = tuple(map_leaves(lambda _: None, arg) if any(map(is_float, leaves(arg))) else None for arg in args)
        return unflatten(blank, wanted, results)
