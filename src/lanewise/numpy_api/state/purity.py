"""What is known to be pure among the libraries' functions, classes and objects. Anything else of theirs is not.

A pure function gives the same for the same arguments, and changes nothing but those. Code of any other package is
taken for the user's own, and is read.
"""

from __future__ import annotations

import functools
import sys
from types import BuiltinFunctionType, FunctionType, ModuleType, WrapperDescriptorType
from typing import Any

import numpy as np

from lanewise.ir import DType

_LIBRARIES = frozenset(
    {
        *sys.stdlib_module_names,
        *"lanewise numpy ml_dtypes torch jax jaxlib cupy scipy numba pandas matplotlib _pytest".split(),
    }
)
_NUMPY_EXCEPT = (
    "load save savez savez_compressed savetxt loadtxt genfromtxt fromfile fromregex memmap datetime64 "
    "seterr geterr seterrcall geterrcall setbufsize getbufsize set_printoptions get_printoptions "
    "info test show_config show_runtime"
)
_WHOLE_MODULES = {
    "builtins": "print input open exec eval compile globals breakpoint help exit quit id license copyright credits",
    **dict.fromkeys(("numpy", "cupy"), _NUMPY_EXCEPT),
    "jax.numpy": "load save savez fromfile set_printoptions get_printoptions",
    **dict.fromkeys("numpy.linalg numpy.fft numpy.lib.stride_tricks".split(), "test"),
    **{f"numpy.polynomial.{name}": "" for name in "polynomial legendre chebyshev hermite laguerre".split()},
    **{f"scipy.{name}": "test seterr geterr" for name in "special linalg ndimage signal signal.windows".split()},
    "scipy.fft": "test set_workers get_workers set_backend skip_backend set_global_backend register_backend",
    **dict.fromkeys(
        "math cmath operator itertools functools collections collections.abc dataclasses typing types enum abc numbers "
        "copy bisect heapq fractions statistics string re ml_dtypes".split(),
        "NormalDist",
    ),
}
"""Each with the names that it has which are not pure."""
_PARTS_OF_MODULES = {
    "contextlib": "contextmanager nullcontext suppress ExitStack",
    "argparse": "Namespace",
    "jax": "Array",
    "scipy.integrate": "trapezoid cumulative_trapezoid simpson cumulative_simpson romb",
    "scipy.spatial.distance": "cdist pdist squareform",
    "torch": (
        "Tensor Size dtype device finfo iinfo is_tensor is_grad_enabled set_grad_enabled no_grad enable_grad "
        "inference_mode tensor as_tensor from_numpy arange linspace logspace zeros ones full empty eye zeros_like "
        "ones_like full_like tril triu diag outer cat stack meshgrid where exp log sqrt rsqrt sin cos tanh abs pow "
        "clamp hann_window"
    ),
    "torch.nn": "Module Parameter",
}
_HELPERS = frozenset(
    {*"collections collections.abc dataclasses enum typing abc functools contextlib reprlib".split()}
    | {"torch.utils._contextlib"}
)
"""Modules whose functions turn up as methods of users' classes, or as wrappers of users' functions."""
_BASES = frozenset(
    "builtins.object builtins.tuple builtins.list builtins.dict builtins.set builtins.frozenset builtins.int "
    "builtins.float builtins.str builtins.BaseException builtins.Exception builtins.type types.SimpleNamespace "
    "argparse.Namespace argparse._AttributeHolder _thread._local lanewise.numpy_api.sparse.Csr".split()
)
_BASE_MODULES = ("collections", "collections.abc", "enum", "abc", "typing")
_INERT = ("typing", "dataclasses", "fractions", "decimal", "re", "ml_dtypes")
_INERT_TYPES = frozenset(
    "builtins.object builtins.slice builtins.member_descriptor builtins.NotImplementedType types.GenericAlias "
    "types.UnionType collections._tuplegetter _collections._tuplegetter operator.itemgetter numpy.finfo numpy.iinfo "
    "torch.dtype torch.device torch.finfo torch.iinfo".split()
)
_REFLECTIVE = {
    "builtins": "vars dir setattr delattr repr",
    "operator": "attrgetter methodcaller",
    "dataclasses": "asdict astuple replace",
    "copy": "copy deepcopy replace",
}
RANDOM_METHODS = frozenset(
    "uniform_ normal_ bernoulli bernoulli_ random_ exponential_ geometric_ cauchy_ log_normal_ multinomial".split()
)
"""A tensor's."""
_PLAIN = (int, float, complex, str, bytes, range, np.number, np.bool_, np.dtype, DType, type(None), type(...))


def is_plain(value: Any) -> bool:
    """Whether it can never change, and leads to nothing else."""
    kind = type(value)
    if kind in (tuple, frozenset) or full_name(kind) in ("torch.Size", "sys.float_info", "sys.version_info"):
        return all(map(is_plain, value))
    return issubclass(kind, _PLAIN) and is_library(kind.__module__) and kind.__module__ != "enum"


def is_library(module: Any) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES


def is_library_class(kind: type) -> bool:
    """One that is written in C counts, whoever's it is, since its state cannot be read."""
    slots = (each for each in vars(kind).values() if type(each) is WrapperDescriptorType)
    return is_library(kind.__module__) or any(each.__objclass__ is kind for each in slots)


def is_library_code(function: FunctionType) -> bool:
    """Whether a library wrote the function. Its `__module__` does not tell, since `functools.wraps` copies that."""
    return is_library(function.__globals__.get("__name__"))


def full_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def is_known_base(kind: type) -> bool:
    """Whether a library's class keeps all of an object's state in its attributes and items."""
    return full_name(kind) in _BASES or kind.__module__ in _BASE_MODULES or is_torch_layer(kind)


def is_torch_layer(kind: type) -> bool:
    return str(kind.__module__).startswith("torch.nn.modules.")


def is_pure(value: Any) -> bool:
    """For a function, a class or an object of a library."""
    kind = type(value)
    if kind is FunctionType:
        home = str(value.__globals__.get("__name__"))
        if home in _HELPERS or home.startswith("lanewise."):
            return value.__name__ != "register" or "registry" not in value.__globals__
    elif isinstance(value, type):
        if issubclass(value, BaseException) or is_known_base(value) or str(value.__module__).startswith("lanewise."):
            return True
    elif kind is np.ufunc:
        return "(vectorized)" not in value.__name__
    elif kind.__module__ in _INERT or str(kind.__module__).startswith("lanewise.") or full_name(kind) in _INERT_TYPES:
        return True
    elif isinstance(owner := getattr(value, "__objclass__", None) if kind.__module__ == "builtins" else None, type):
        return is_known_base(owner)
    return any(id(value) in _listed(name) for name in (*_WHOLE_MODULES, *_PARTS_OF_MODULES) if sys.modules.get(name))


def is_reflective(value: Any) -> bool:
    """Whether it reads or writes attributes that the caller's code does not spell out."""
    if full_name(type(value)) in ("operator.attrgetter", "operator.methodcaller"):
        return True
    modules = ((sys.modules.get(module), names.split()) for module, names in _REFLECTIVE.items())
    return any(value is getattr(module, name, modules) for module, names in modules for name in names)


@functools.cache
def _listed(module: str) -> dict[int, Any]:
    members = vars(sys.modules[module])
    if module in _PARTS_OF_MODULES:
        names = _PARTS_OF_MODULES[module].split()
    else:
        names = [name for name in members if name[0] != "_" and name not in _WHOLE_MODULES[module].split()]
    listed = [each for each in map(members.get, names) if not isinstance(each, ModuleType)]
    # Some of NumPy's functions, such as `where`, wrap one in C that has no public name.
    listed += [inner for each in listed if type(inner := getattr(each, "__wrapped__", None)) is BuiltinFunctionType]
    return {id(each): each for each in listed}
