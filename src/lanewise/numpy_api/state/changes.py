"""What a traced run has changed in Python's state, and making that real: no stand-in and no copy is left there."""

from __future__ import annotations

import gc
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from types import CellType, FunctionType, ModuleType
from typing import Any, NamedTuple

from lanewise.errors import ArgumentError
from lanewise.lang.captures import MISSING, fingerprint
from lanewise.numpy_api.state import places, purity
from lanewise.numpy_api.state.places import Access
from lanewise.numpy_api.state.reach import Reach
from lanewise.numpy_api.state.shadow import Shadow
from lanewise.runtime.call.signature import Symbolic
from lanewise.runtime.call.trees import Path, item_at

_MOST_SEARCHED = 10_000


class _Watched(NamedTuple):
    name: str
    access: Access
    holder: Any
    """The one that the run sees."""
    key: Any
    old: Any


class Changes:
    """`given` has the path of each container and stand-in among the call's values, which the run gets as copies."""

    def __init__(self, reach: Reach, shadow: Shadow, given: Sequence[tuple[str, Path, Any]]) -> None:
        self._shadow, self._given = shadow, {id(each): (path, each) for _, path, each in given}
        self._reached = {id(place.value) for place in reach.places.values()}
        self._known = self._reached | shadow.originals.keys() | self._given.keys()
        self._watched = [
            _Watched(name, places.CONTENTS, each, None, places.contents(each))
            for name, _, each in given
            if issubclass(type(each), list | dict)
        ]
        for place in reach.places.values():
            holder, access = shadow.copies.get(id(place.holder), place.holder), place.access
            if access.write and access is not places.ELEMENT:
                self._watched.append(_Watched(place.name, access, holder, place.key, access.read(holder, place.key)))
        self._deferred: list[tuple[_Watched, Any]] = []
        self.stand_ins: dict[int, Any] = {}
        """Those that the run has stored, by their `id`."""

    def _found(self) -> Iterator[tuple[_Watched, Any]]:
        for each in self._watched:
            now = each.access.read(each.holder, each.key)
            if each.access.read is places.contents:
                is_same = len(now) == len(each.old) and all(map(_are_same, now, each.old))
            else:
                is_same = _are_same(now, each.old)
            if not is_same:
                yield each, now

    def _is_real(self, watched: _Watched) -> bool:
        return id(watched.holder) not in self._shadow.originals and id(watched.holder) not in self._given

    def undo(self) -> None:
        for each, _ in list(self._found()):
            self._undo(each)

    def _undo(self, each: _Watched) -> None:
        if self._is_real(each) and each.access.write:
            each.access.write(each.holder, each.key, each.old)

    def refuse_aliases(self, values: Sequence[Any]) -> None:
        """The run has a copy of each list and dict among the call's values, which no other name for it leads to."""
        originals = {
            key: id(item_at(values, path)) for key, (path, each) in self._given.items() if not _is_stand_in(each)
        }
        counts = Counter([*originals.values(), *self._reached])
        for each, _ in self._found():
            original = originals.get(id(each.holder)) or id(self._shadow.originals.get(id(each.holder), each.holder))
            if counts[original] > 1:
                raise ArgumentError(
                    f"The function changes `{each.name}`, which it also gets or captures under another name.",
                    "let it reach that list or dict in one way only.",
                )

    def collect(self) -> str | None:
        """The name of something that has changed. A change that is not real yet is put off until `write_back`."""
        found, hidden = list(self._found()), None
        for each, now in found:
            unreal: list[Any] = []

            def note(value: Any, unreal: list[Any] = unreal) -> Any:
                unreal.append(value)
                return value

            if not _Rewriter(self._known, self._is_unreal, note).can_reach_all(now):
                hidden = each.name
            self.stand_ins |= {id(x): x for x in unreal if id(x) not in self._known and _is_stand_in(x)}
            if unreal or hidden == each.name or not self._is_real(each):
                self._undo(each)
                self._deferred.append((each, now))
        if hidden is not None:
            raise ArgumentError(
                f"The function stores a traced array in `{hidden}`, inside an object or a string.",
                "return the array and store it afterwards, or keep it in a tuple, a list, a dict or an attribute.",
            )
        return found[0][0].name if found else None

    @property
    def are_deferred(self) -> bool:
        return bool(self._deferred)

    def _is_unreal(self, value: Any) -> bool:
        return _is_stand_in(value) or id(value) in self._shadow.originals or id(value) in self._given

    def write_back(self, values: Sequence[Any], stored: Sequence[Any]) -> None:
        """`stored` has a real value for each of `stand_ins`."""
        real = self._shadow.originals | dict(zip(self.stand_ins, stored, strict=True))
        real |= {key: item_at(values, path) for key, (path, _) in self._given.items()}
        rewriter = _Rewriter(self._known, lambda value: id(value) in real, lambda value: real[id(value)])
        for each, now in self._deferred:
            assert each.access.write
            each.access.write(real.get(id(each.holder), each.holder), each.key, rewriter.rewritten(now))


def _is_stand_in(value: Any) -> bool:
    return issubclass(type(value), Symbolic)


def _are_same(a: Any, b: Any) -> bool:
    return a is b or (purity.is_plain(a) and purity.is_plain(b) and fingerprint(a) == fingerprint(b))


class _Rewriter:
    """Replaces values inside the objects that the run has made. It changes those in place, where they can change."""

    def __init__(self, old: set[int], is_unreal: Callable[[Any], bool], replace: Callable[[Any], Any]) -> None:
        self._old, self._is_unreal, self._replace = old, is_unreal, replace
        self._done: dict[int, tuple[Any, Any]] = {}
        self._opaque: list[Any] = []
        self._has_text = False
        """Whether a traced value has been formatted into a string."""

    def can_reach_all(self, value: Any) -> bool:
        self.rewritten(value)
        seen, pending = set(self._done), [each for opaque in self._opaque for each in gc.get_referents(opaque)]
        while pending and len(seen) < _MOST_SEARCHED:
            if self._is_unreal(each := pending.pop()):
                return False
            is_namespace = isinstance(each, ModuleType | type) or (type(each) is dict and "__builtins__" in each)
            if not (id(each) in seen or id(each) in self._old or is_namespace):
                seen.add(id(each))
                pending += gc.get_referents(each)
        return not self._has_text

    def rewritten(self, value: Any) -> Any:
        if self._is_unreal(value):
            return self._replace(value)
        if type(value) is str and "<traced " in value and id(value) not in self._old:
            self._has_text = True
        is_atom = purity.is_plain(value) and type(value) is not tuple
        if value is MISSING or id(value) in self._old or is_atom or isinstance(value, ModuleType | type):
            return value
        if id(value) not in self._done:
            self._done[id(value)] = value, value
            self._done[id(value)] = value, self._rewrite(value)
        return self._done[id(value)][1]

    def _rewrite(self, value: Any) -> Any:
        kind = self.rewritten(type(value))
        if isinstance(value, tuple):
            items = list(map(self.rewritten, value))
            return value if kind is type(value) and all(map(_are_same, items, value)) else tuple.__new__(kind, items)
        if kind is not type(value):
            object.__setattr__(value, "__class__", kind)
        if isinstance(value, list | dict | deque | set):
            self._update(value, None, places.CONTENTS)
        elif isinstance(value, CellType | FunctionType) or (
            purity.is_library(kind.__module__) and not purity.is_known_base(kind)
        ):
            self._opaque.append(value)
            return value
        if isinstance(own := getattr(value, "__dict__", None), dict):
            self._update(own, None, places.CONTENTS)
        for name in (name for each in kind.__mro__ for name in vars(each).get("__slots__", ()) if name[:2] != "__"):
            self._update(value, name, places.SLOT)
        return value

    def _update(self, holder: Any, key: Any, access: Access) -> None:
        old = access.read(holder, key)
        if (new := self.rewritten(old)) is not old and access.write:
            access.write(holder, key, new)
