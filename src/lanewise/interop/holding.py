"""Remembering a call for a compiled graph, without keeping the user's objects alive."""

from __future__ import annotations

import weakref
from collections.abc import Hashable
from typing import Any

from lanewise.lang.captures import fingerprint
from lanewise.runtime.call.trees import map_leaves


class _Weak(weakref.ref[Any]):
    pass


def held(tree: Any) -> Any:
    """Dynamo guards each such object by its identity, so no graph that needs it runs once it is gone."""
    return map_leaves(lambda each: _Weak(each) if isinstance(fingerprint(each), weakref.ref) else each, tree)


def taken(tree: Any) -> Any:
    return map_leaves(lambda each: each() if isinstance(each, _Weak) else each, tree)


def identity(value: Any) -> Hashable:
    """Equal for nested values that make the same call."""
    if isinstance(value, dict):
        return dict, *((key, identity(item)) for key, item in value.items())
    return (type(value), *map(identity, value)) if isinstance(value, tuple | list) else fingerprint(value)
