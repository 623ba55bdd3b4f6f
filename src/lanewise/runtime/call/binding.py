"""Matching a call's arguments to a function's parameters."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from lanewise.errors import ArgumentError


def name_of(function: Any) -> str:
    """What messages call a function, or any other object that can be called."""
    return str(getattr(function, "__name__", type(function).__name__))


def positional_signature(names: Iterable[str]) -> inspect.Signature:
    """The signature of a function whose parameters have these names, and are given by position."""
    return inspect.Signature([inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in names])


class Binder:
    """Matches a call to a signature, quickly once it has seen a call of that form."""

    def __init__(
        self, name: str, signature: inspect.Signature, reserved: tuple[str, ...], by_position: tuple[str, ...] = ()
    ) -> None:
        """The call takes these keywords for itself. A parameter may still have a name of `by_position`."""
        self._by_position = [each for each in by_position if each in signature.parameters]
        self.name, self.signature = name, signature
        self.names = tuple(signature.parameters)
        parameters = signature.parameters.values()
        for parameter in parameters:
            if parameter.kind is parameter.VAR_KEYWORD:
                raise ArgumentError(f"`{name}` cannot have the parameter `{parameter}`.", "name each parameter.")
            if parameter.name in reserved:
                raise ArgumentError(
                    f"`{name}` cannot have the parameter `{parameter}`.",
                    f"rename it. Each call takes these keywords for itself: {', '.join(reserved)}.",
                )
            if parameter.name in by_position and (
                parameter.kind is parameter.KEYWORD_ONLY or parameter.default is not parameter.empty
            ):
                raise ArgumentError(
                    f"`{name}` cannot have the parameter `{parameter}`: `{parameter.name}=` is Lanewise's keyword.",
                    "pass it by position and give it no default, or rename it.",
                )
        is_plain = all(each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD) for each in parameters)
        self.plain_count = len(self.names) if is_plain else -1
        self._orders: dict[tuple[Any, ...], Callable[[tuple[Any, ...]], tuple[Any, ...]]] = {}
        """For a number of positional arguments and some keywords, what puts their values in order."""

    def __call__(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
        """A value for each of `names`."""
        if len(args) == self.plain_count and not kwargs:
            return args
        if (in_order := self._orders.get((len(args), *kwargs))) is None:
            in_order = self._orders[(len(args), *kwargs)] = self._order(len(args), list(kwargs))
        return in_order((*args, *kwargs.values()))

    def _order(self, count: int, keywords: list[str]) -> Callable[[tuple[Any, ...]], tuple[Any, ...]]:
        try:
            bound = self.signature.bind(*range(count), **{name: count + k for k, name in enumerate(keywords)})
        except TypeError as error:
            listed = ", ".join(str(each.replace(annotation=each.empty)) for each in self.signature.parameters.values())
            notes = "".join(
                f" Pass `{each}` by position: `{each}=` is Lanewise's keyword." for each in self._by_position
            )
            notes += " It runs where its arrays are, or where `backend=` says." * ("device" in keywords)
            raise ArgumentError(
                f"This call of `{self.name}` is wrong: {error}.", f"call it as `{self.name}({listed})`.{notes}"
            ) from None
        parameters = self.signature.parameters.values()
        defaults = tuple(() if each.default is each.empty else each.default for each in parameters)
        given = [bound.arguments.get(name, k - len(defaults)) for k, name in enumerate(self.names)]
        # `*args` is a run of positions. Two more items make `itemgetter` give a tuple whatever the count.
        pick = operator.itemgetter(*(slice(at[0], at[-1] + 1) if isinstance(at, tuple) else at for at in given), 0, 0)
        return lambda values: pick((*values, None, *defaults))[:-2]
