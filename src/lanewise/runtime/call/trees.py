"""Nested tuples, named tuples, lists and dicts. Everything else in them is a leaf.

A kernel also looks inside dataclasses and structured arrays, so `pairs` and `rebuilt` know those too.
"""

from __future__ import annotations

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, cast

from lanewise.lang.records import Columns
from lanewise.lang.structs.objects import attributes_of

Path = tuple[Any, ...]
"""The indices and keys that lead to an item."""
CONTAINERS = (tuple, list, dict)


def pairs(container: Any) -> Iterable[tuple[Any, Any]]:
    """Each item, after its key or its index."""
    if not isinstance(container, CONTAINERS):
        return (container.fields if isinstance(container, Columns) else attributes_of(container)).items()
    return container.items() if isinstance(container, dict) else enumerate(container)


def rebuilt(container: Any, items: Sequence[Any]) -> Any:
    """A container like this one, with other items."""
    kind = type(container)
    if isinstance(container, tuple):
        return kind._make(items) if hasattr(kind, "_make") else tuple(items)
    if not isinstance(container, CONTAINERS):
        named = dict(zip(dict(pairs(container)), items, strict=True))
        if kind is Columns:
            return Columns(container.ndim, named)
        made = object.__new__(kind)
        for name, item in named.items():
            object.__setattr__(made, name, item)
        return made
    if kind in (dict, list):
        return list(items) if kind is list else dict(zip(container, items, strict=True))
    base: Any = next(each for each in (OrderedDict, defaultdict, dict, list) if isinstance(container, each))
    made = base.__new__(kind)  # No code of a subclass runs.
    if base is list:
        list.extend(made, items)
    for key, item in () if base is list else zip(container, items, strict=True):
        base.__setitem__(made, key, item)
    if base is defaultdict:
        made.default_factory = cast(Any, container).default_factory
    if kind.__dictoffset__:
        object.__setattr__(made, "__dict__", made if vars(container) is container else dict(vars(container)))
    return made


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    if not isinstance(tree, CONTAINERS):
        return function(tree)
    return rebuilt(tree, [map_leaves(function, item) for _, item in pairs(tree)])


def flatten(tree: Any, kind: Any = object, start: Path = ()) -> dict[Path, Any]:
    """The leaves that are instances of `kind`, in order, by their paths."""
    if not isinstance(tree, CONTAINERS):
        return {start: tree} if isinstance(tree, kind) else {}
    found: dict[Path, Any] = {}
    for key, item in pairs(tree):
        if isinstance(item, CONTAINERS):
            found |= flatten(item, kind, (*start, key))
        elif isinstance(item, kind):
            found[(*start, key)] = item
    return found


def unflatten(tree: Any, paths: Iterable[Path], items: Iterable[Any]) -> Any:
    """A copy of `tree`, with an item at each path."""
    by_key: dict[Any, dict[Path, Any]] = {}
    for path, item in zip(paths, items, strict=True):
        if not path:
            return item
        by_key.setdefault(path[0], {})[path[1:]] = item
    if not by_key:
        return tree
    changed = dict(pairs(tree))
    for key, inner in by_key.items():
        changed[key] = inner[()] if () in inner else unflatten(changed[key], inner, inner.values())
    return rebuilt(tree, list(changed.values()))


def leaves(tree: Any) -> list[Any]:
    return list(flatten(tree).values())


def item_at(tree: Any, path: Path) -> Any:
    for key in path:
        tree = tree[key]
    return tree
