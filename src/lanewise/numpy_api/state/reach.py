"""All that a function can reach by itself, found by following the names that its code mentions.

It errs on the side of too much: an attribute is followed on every object that has it, whichever one the code means.
"""

from __future__ import annotations

import builtins
import functools
import importlib.util
import sys
import warnings
import weakref
from collections import deque
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from types import (
    BuiltinFunctionType,
    CellType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
)
from typing import Any

from lanewise.graph.functions.custom import CustomVjp
from lanewise.lang.captures import MISSING
from lanewise.numpy_api.state import places, purity
from lanewise.numpy_api.state.mentions import Chain, mentions_of
from lanewise.numpy_api.state.places import Access, Place, Role
from lanewise.runtime.arrays import library_of
from lanewise.runtime.call.signature import Symbolic

_MOST_PLACES, _MOST_ELEMENTS = 20_000, 4_000
_MOST_FUNCTIONS = 300
"""Those that lie deeper, as in some large package, are not known to be pure."""
_OPERATORS = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split()
_IMPLICIT = (
    "call get set getitem setitem delitem getattr setattr missing iter next reversed len bool contains index int "
)
_IMPLICIT += "float neg pos abs invert lt le gt ge enter exit array array_ufunc array_function"
_CALLED_UNNAMED = frozenset(
    {
        "forward",
        *(f"__{name}__" for name in (*_IMPLICIT.split(), *(side + op for op in _OPERATORS for side in ("", "r", "i")))),
    }
)
"""Methods that run without being mentioned. PyTorch's modules call `forward`."""
_CONSTRUCTORS = frozenset({"__new__", "__init__", "__post_init__"})
LAYER_DICTS = ("_parameters", "_buffers", "_modules")
"""Where a PyTorch module keeps the attributes that it knows about."""
_HOOKS, _LAYERS = frozenset({"_forward_pre_hooks", "_forward_hooks"}), "torch.nn.modules.module"
_OF_ALL_LAYERS = places.fixed(f"getattr({{modules}}['{_LAYERS}'], {{1}})", getattr)
_IN_LAYER_DICT = {name: places.in_dict("{0}." + name) for name in LAYER_DICTS}
PARTS: dict[type, tuple[str, ...]] = {
    MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    property: ("fget", "fset", "fdel"),
    functools.cached_property: ("func",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}
"""Objects that only hold others together."""
_CONTAINERS = (tuple, list, dict, deque, set, frozenset)
_DICT_VIEWS: tuple[type, ...] = (type({}.keys()), type({}.values()), type({}.items()))
_ROOT, _FIXED_ROOT = Access("", lambda roots, k: roots[k]), places.fixed("", lambda roots, k: roots[k])
_IN_MODULE = places.ATTRIBUTE._replace(expression="getattr({0}, {1}, {MISSING})")
_IMPORT = places.fixed("{modules}.get({1})", lambda _, name: sys.modules.get(name))
_AMONG = places.fixed("{contents}({0})[{1}]", lambda container, k: places.contents(container)[k])
_FOLLOWED = places.fixed("getattr({0}, {1})", getattr)
_CELL = places.SLOT._replace(expression="{0}.cell_contents")


class Owner:
    """A module, a class or an object, whose attributes are followed as the code turns out to mention them."""

    def __init__(self, value: Any, name: str) -> None:
        self.value, self.name = value, name
        self.tried: set[str] = set()
        self.lacks: set[str] = set()
        """A new attribute may hide that of a class, or be what `hasattr` asks for."""
        self.is_whole = False


class Reach:
    """`roots` are a function and its compile-time arguments, by name. No shadow can replace the `fixed` ones.

    A function without attributes is watched for new ones only with `owns_all_functions`, as that slows a guard.
    """

    def __init__(
        self, roots: Iterable[tuple[str, Any]], fixed: Iterable[tuple[str, Any]] = (), owns_all_functions: bool = False
    ) -> None:
        self._owns_all_functions = owns_all_functions
        self.places: dict[tuple[int, Any, str], Place] = {}
        self.owners: dict[int, Owner] = {}
        self.stored: set[str] = set()
        """The names that some code assigns."""
        self.halves: list[Any] = []
        """Those of `lw.custom_vjp` functions. They run at every call, so they are not followed."""
        self.unknown: str | None = None
        """Why a trace cannot be reused, whatever the function does."""
        self.compares_identities = self.uses_torch = False
        self._attributes, self._strings = set(_CALLED_UNNAMED), set[str]()
        self._computes_names = self._makes_any_class = False
        self._constructed: set[type] = set()
        self._seen: set[int] = set()
        self._functions = 0
        self._pending: deque[Place] = deque()
        named = [(*each, _ROOT) for each in roots] + [(*each, _FIXED_ROOT) for each in fixed]
        values = [value for _, value, _ in named]
        self.roots = [self._add(None, values, k, access, name) for k, (name, _, access) in enumerate(named)]
        while self._pending and not self._is_full():
            while self._pending and not self._is_full():
                self._follow(self._pending.popleft())
            for owner in list(self.owners.values()):
                self._read_attributes(owner)
        if self.uses_torch and (drawn := self._attributes & purity.RANDOM_METHODS):
            self.unknown = f"it may draw random numbers with `{min(drawn)}`"

    def having(self, role: Role) -> list[Place]:
        return [place for place in self.places.values() if place.role is role]

    def assigned_with(self, other: Reach) -> str | None:
        """The name of a place that both can reach, and that either may assign."""
        stored = self.stored | other.stored
        return next(
            (each.name for key, each in other.places.items() if key in self.places and each.key in stored), None
        )

    def find(self, holder: Any, key: Any, access: Access) -> Place | None:
        return self.places.get(_identity(holder, key, access))

    def _is_full(self) -> bool:
        if len(self.places) > _MOST_PLACES:
            self.unknown = f"it can reach more than {_MOST_PLACES:,} Python values"
        return len(self.places) > _MOST_PLACES

    def _add(self, owner: Any, holder: Any, key: Any, access: Access, name: str) -> Place:
        if (place := self.find(holder, key, access)) is None:
            place = self.places[_identity(holder, key, access)] = Place(
                holder, key, access, access.read(holder, key), name
            )
            if access.read is not places.contents:
                self._pending.append(place)
        if owner is not None and not any(owner is each for each in place.owners):
            place.owners.append(owner)
        return place

    def _follow(self, place: Place) -> None:
        value = place.value
        if type(value) is places.Tripwire or issubclass(type(value), Symbolic):  # A trace is under way.
            if type(value).__name__ == "Growing":
                self._add(value, value, "state", _FOLLOWED, place.name)
            return
        if value is MISSING or purity.is_plain(value):
            self._strings.update([value] if isinstance(value, str) else ())
        elif library_of(value) is not None:
            place.role, self.uses_torch = Role.ARRAY, self.uses_torch or type(value).__module__.startswith("torch")
        elif _is_impure(value) or self._is_too_deep(value):
            place.role = Role.IMPURE
        elif (
            isinstance(value, ModuleType) and place.access in (places.GLOBAL, _CELL, _IN_MODULE) and _is_library(value)
        ):
            pass  # What reads the variable says which attributes it wants.
        else:
            if isinstance(value, type) and place.access not in (places.TYPE, places.BASE) and place.name != "__class__":
                self._constructed.update(value.__mro__)
            if id(value) not in self._seen:
                self._seen.add(id(value))
                self._open(value, place.name)

    def _is_too_deep(self, value: Any) -> bool:
        is_unread = type(value) is FunctionType and id(value) not in self._seen and not purity.is_library_code(value)
        return is_unread and self._functions >= _MOST_FUNCTIONS

    def _open(self, value: Any, name: str) -> None:
        kind = type(value)
        home = (
            value.__globals__.get("__name__")
            if kind is FunctionType
            else getattr(value if isinstance(value, type) else kind, "__module__", "")
        )
        self.uses_torch |= str(home).startswith(("torch.autograd", "torch.utils"))
        self._computes_names |= purity.is_reflective(value)
        if kind is FunctionType and not purity.is_library_code(value):
            self._open_function(value)
        elif kind is CellType:
            self._add(value, value, "cell_contents", _CELL, name)
        elif parts := next((names for base, names in PARTS.items() if isinstance(value, base)), None):
            self._makes_any_class |= kind is classmethod
            self.stored.update([str(value.attrname)] if isinstance(value, functools.cached_property) else ())
            for part in parts:
                self._add(value, value, part, places.member(part), name)
        elif hasattr(kind, "_inlined"):  # Another fused function.
            self._add(value, vars(value), "_function", places.ATTRIBUTE, name)
        elif isinstance(value, ModuleType | type):
            self._open_namespace(value, name)
        elif kind in (BuiltinFunctionType, MethodWrapperType):
            self.uses_torch |= str(value.__module__).startswith("torch") if kind is BuiltinFunctionType else False
            if not isinstance(value.__self__, ModuleType):
                self._add(value, value, "__self__", _FOLLOWED, name)
        elif kind in (ContextVar, weakref.ref):
            expression, read = ("{0}.get({MISSING})", _context) if kind is ContextVar else ("{0}()", _referent)
            self._add(value, value, None, places.fixed(expression, read), name)
        elif kind is MappingProxyType or kind in _DICT_VIEWS:
            self._open_container(value, name)
        elif _has_attributes(kind):
            self._add(value, value, None, places.TYPE, kind.__name__)
            if isinstance(value, _CONTAINERS):
                self._open_container(value, name)
            if hasattr(value, "__dict__") or not purity.is_library(kind.__module__):
                self.owners[id(value)] = Owner(value, name)
        elif isinstance(value, CustomVjp):
            self.halves += value._recipe()[0]
        else:
            # A library's wrapper, such as `torch.no_grad()` or `functools.singledispatch`, runs the user's code.
            for part in {"__wrapped__", "registry"}.intersection(getattr(value, "__dict__", ())):
                if not (type(inner := getattr(value, part)) is FunctionType and purity.is_library_code(inner)):
                    self._add(value, value, part, _FOLLOWED, name)

    def _open_namespace(self, value: ModuleType | type, name: str) -> None:
        if isinstance(value, ModuleType) or not purity.is_library(value.__module__):
            self.owners[id(value)] = Owner(value, name)
            for k, base in enumerate(value.__bases__ if isinstance(value, type) else ()):
                self._add(value, value, k, places.BASE, base.__name__).is_guarded = not purity.is_library(
                    base.__module__
                )

    def _open_container(self, container: Any, name: str) -> None:
        items = self._add(container, container, None, places.CONTENTS, name).value
        others = [k for k, item in enumerate(items) if not purity.is_plain(item)]
        self._strings.update(item for item in items[:_MOST_ELEMENTS] if isinstance(item, str))
        if len(others) > _MOST_ELEMENTS:
            self.unknown = f"it can reach `{name}`, which holds more than {_MOST_ELEMENTS:,} objects"
            return
        keys = len(items) // 2 if isinstance(container, Mapping) else 0
        is_indexed = isinstance(container, tuple | list | dict | deque) and _indexes_plainly(type(container))
        for k in others:
            key = items[k - keys] if keys else k
            if is_indexed and k >= keys and purity.is_plain(key):
                self._add(container, container, key, places.ELEMENT, f"{name}[{key!r}]")
            else:
                self._add(container, container, k, _AMONG, name)

    def _open_function(self, function: FunctionType) -> None:
        mentions, name = mentions_of(function.__code__), function.__name__
        self._functions += 1
        self._attributes |= mentions.attributes
        self._strings |= mentions.strings
        self.stored |= mentions.stored
        self._computes_names |= mentions.computes_names
        self.compares_identities |= mentions.compares_identities
        self._makes_any_class |= "type" in mentions.globals or "__class__" in mentions.attributes
        for part in "__code__", "__defaults__", "__kwdefaults__":
            self._add(function, function, part, places.member(part, is_writable=True), f"a default of {name}")
        if vars(function) or self._owns_all_functions:
            self.owners[id(function)] = Owner(function, name)
        for variable, chains in mentions.globals.items():
            place = self._add(function, function.__globals__, variable, places.GLOBAL, variable)
            if place.value is not MISSING:
                self._follow_chains(place.value, variable, chains)
            elif (builtin := getattr(builtins, variable, None)) is type:
                place.role = Role.TYPE
            elif not (purity.is_plain(builtin) or purity.is_pure(builtin)):
                place.role = Role.IMPURE
            else:
                self._computes_names |= purity.is_reflective(builtin)
        for k, variable in enumerate(function.__code__.co_freevars):
            cell = self._add(function, function, k, places.CLOSURE, variable).value
            self._follow_chains(_CELL.read(cell, "cell_contents"), variable, mentions.cells.get(variable, {()}))
        for module, dots in mentions.imports:
            module = importlib.util.resolve_name("." * dots + module, function.__globals__.get("__package__") or "_")
            for each in {module, module.partition(".")[0]}:
                if self._add(function, sys.modules, each, _IMPORT, each).value is None:
                    self.unknown = f"it imports `{each}`, which has not been loaded"

    def _follow_chains(self, module: Any, name: str, chains: Iterable[Chain]) -> None:
        """Where a library's module is used only for some attributes, no others are followed."""
        for chain in chains if issubclass(type(module), ModuleType) and _is_library(module) else ():
            if not chain:
                self.owners.setdefault(id(module), Owner(module, name))
            elif (place := self._in_library(module, chain[0], name)) is not None:
                self._follow_chains(place.value, place.name, [chain[1:]])

    def _in_library(self, module: ModuleType, attribute: str, name: str) -> Place | None:
        if attribute not in vars(module) and (attribute not in dir(module) or not _is_loaded_lazily(module, attribute)):
            return None
        place = self._add(module, vars(module), attribute, _IN_MODULE, f"{name}.{attribute}")
        if place.value is MISSING:  # The module makes it up each time.
            place.role = Role.IMPURE
        place.is_guarded = not callable(place.value)
        self.uses_torch |= module.__name__.startswith("torch")
        return place

    def _read_attributes(self, owner: Owner) -> None:
        value = owner.value
        if isinstance(value, ModuleType) and _is_library(value):
            for name in (self._attributes | self._strings if self._computes_names else self._attributes) - owner.tried:
                owner.tried.add(name)
                if not name.startswith("__") and (place := self._in_library(value, name, owner.name)):
                    if type(place.value) is places.Tripwire:
                        continue
                    is_submodule = getattr(place.value, "__name__", None) == f"{value.__name__}.{name}"
                    if isinstance(place.value, ModuleType) and not is_submodule:
                        place.role = Role.IMPURE
                    else:
                        self._follow_chains(place.value, place.name, [()])
            return
        spaces = _spaces(value)
        owner.is_whole = self._computes_names or any(_is_a_container(base) for base in type(value).__mro__)
        names = set(self._attributes)
        if owner.is_whole:
            names.update(name for _, space in spaces for name in space if isinstance(name, str) and name[:2] != "__")
            names.update(name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ()))
            if not isinstance(value, ModuleType | type):
                for access, space in spaces:
                    self._add(value, space, None, _all_of(access), owner.name)
        if len(spaces) > 1:
            names |= _HOOKS
            for name in _HOOKS - owner.tried:
                self._add(value, sys.modules[_LAYERS], f"_global{name}", _OF_ALL_LAYERS, "a hook of all modules")
        if isinstance(value, type) and (self._makes_any_class or value in self._constructed):
            names |= _CONSTRUCTORS
        # Code that was found after a name was tried may assign it.
        new = (names - owner.tried - {"__dict__", "__class__", "__weakref__"}) | (owner.lacks & self.stored)
        owner.tried |= new
        owner.lacks -= new
        known = [self.stored, *(space for _, space in spaces), *map(vars, type(value).__mro__)]
        possible = {name for each in known for name in new.intersection(each)}
        owner.lacks |= new - possible
        for name in sorted(possible):
            self._read_attribute(owner, name, spaces)

    def _read_attribute(self, owner: Owner, name: str, spaces: list[tuple[Access, Any]]) -> None:
        value, label = owner.value, f"{owner.name}.{name}"
        kind = next((each for each in type(value).__mro__ if name in vars(each)), None)
        if kind and isinstance(vars(kind)[name], MemberDescriptorType) and not isinstance(value, type | FunctionType):
            self._add(value, value, name, places.SLOT, label)
            return
        found = [(access, space) for access, space in spaces if name in space]
        is_layer_method = kind and purity.is_torch_layer(kind) and callable(vars(kind)[name]) and name[:2] != "__"
        if (
            kind and is_layer_method and not found and not _is_a_container(kind)
        ):  # PyTorch's code reads and draws unseen.
            self._add(value, spaces[0][1], name, places.ATTRIBUTE, label).role = Role.IMPURE
        elif found or name in self.stored:
            for access, space in found or spaces:
                self._add(value, value if access is places.OF_CLASS else space, name, access, label)
        else:
            owner.lacks.add(name)


def _identity(holder: Any, key: Any, access: Access) -> tuple[int, Any, str]:
    """A module's attribute is its functions' global."""
    is_name = access.write is places.ATTRIBUTE.write
    return id(holder), key, "name" if is_name else access.expression


@functools.cache
def _all_of(access: Access) -> Access:
    space = access.expression.partition(".get(")[0]
    return places.CONTENTS._replace(expression=places.CONTENTS.expression.replace("{0}", space))


def _spaces(value: Any) -> list[tuple[Access, Any]]:
    if isinstance(value, type):
        return [(places.OF_CLASS, vars(value))]
    own = getattr(value, "__dict__", None)
    if not isinstance(own, dict):
        return []
    is_layer = any(map(purity.is_torch_layer, type(value).__mro__))
    return [
        (places.ATTRIBUTE, own),
        *((_IN_LAYER_DICT[name], own[name]) for name in LAYER_DICTS if is_layer and name in own),
    ]


def _is_library(module: ModuleType) -> bool:
    return purity.is_library(module.__name__)


def _is_loaded_lazily(module: ModuleType, attribute: str) -> bool:
    with warnings.catch_warnings(action="ignore"):  # The function may never use a name that is deprecated.
        return hasattr(module, attribute)


def _is_a_container(kind: type) -> bool:
    """Whether a library's methods read its attributes, to give its items."""
    return kind.__module__ == "torch.nn.modules.container" or kind.__name__ in ("UserDict", "UserList", "ChainMap")


def _indexes_plainly(kind: type) -> bool:
    return purity.is_library(next(each for each in kind.__mro__ if "__getitem__" in vars(each)).__module__)


def _has_attributes(kind: type) -> bool:
    """Whether all of an object's state is in its attributes and items."""
    bases = [each for each in kind.__mro__ if purity.is_library_class(each)]
    return kind is not object and kind.__module__ != "typing" and all(map(purity.is_known_base, bases))


def _is_impure(value: Any) -> bool:
    kind = type(value)
    if kind is FunctionType:
        return purity.is_library_code(value) and not purity.is_pure(value)
    if isinstance(value, type):
        return purity.is_library_class(value) and not purity.is_pure(value)
    if kind is MethodType:
        return _is_impure(value.__func__) or _is_impure(value.__self__)
    if kind in (BuiltinFunctionType, MethodWrapperType) and not isinstance(value.__self__, ModuleType | None):
        return _is_impure(value.__self__) and not purity.is_pure(value)
    is_followed = isinstance(value, (ModuleType, CellType, ContextVar, MappingProxyType, *PARTS, *_DICT_VIEWS))
    if is_followed or kind is weakref.ref or kind is CodeType or library_of(value):
        return False
    return not (purity.is_plain(value) or _has_attributes(kind) or purity.is_pure(value))


def _context(variable: ContextVar[Any], _: None) -> Any:
    return variable.get(MISSING)


def _referent(reference: weakref.ref[Any], _: None) -> Any:
    return reference()
