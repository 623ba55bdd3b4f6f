"""LLVM text to an object file, and an object file to a function. Only this module uses llvmlite."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Mapping
from functools import cache
from typing import Any

from lanewise.backends.cpu import target as targets
from lanewise.backends.cpu.target import Target
from lanewise.errors import BackendError, InternalError
from lanewise.private_apis import llvm_locks

_FIRST_TO_MISCOMPILE_MASKS = 22
"""From this LLVM on, X86CompressEVEX rewrites `vpmov*2m` and `kmov` as one `vmovmsk`. It does so for registers 16 to
31, which that instruction cannot name, and for masks that are still in use (llvm-project 191304 and 198220). It acts
on 128- and 256-bit operands only, which need AVX-512VL. LLVM makes that pair by itself too, so no change to our text
would rule it out."""
_MOST_OPTIMISED_BLOCKS = 6000
"""LLVM's optimisers take time in the square of a function's basic blocks. Past this many, that is several seconds."""
_lock = threading.RLock()
_held_in_forks = [_lock]
"""So that no child inherits one from another thread. llvmlite's own follows ours, as its finalizers take it alone."""


def _before_fork() -> None:
    for lock in _held_in_forks:
        lock.acquire()


def _after_fork() -> None:
    for lock in _held_in_forks:
        lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)


@cache
def _llvm() -> Any:
    try:
        import llvmlite.binding as llvm
    except (ImportError, OSError) as error:
        raise BackendError(
            f"The cpu backend needs llvmlite, which did not load: {error}.", "run `pip install llvmlite`."
        ) from None
    _held_in_forks.extend(llvm_locks(llvm))
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm


@cache
def _host() -> tuple[Target, str]:
    """This machine, and LLVM's feature string, which also says what a virtual machine has switched off."""
    with _lock:
        llvm = _llvm()
        try:
            features = llvm.get_host_cpu_features()
        except RuntimeError:  # Some systems do not say.
            return Target(targets.host_architecture(), llvm.get_host_cpu_name()), ""
        present = frozenset(name for name, is_on in features.items() if is_on)
        return Target(targets.host_architecture(), llvm.get_host_cpu_name(), present), features.flatten()


def current_target() -> Target:
    """What to compile for: the processor that LANEWISE_CPU names, or else this machine's."""
    host, named = _host()[0], targets.requested()
    if named is not None and (named.architecture != host.architecture or named.features - host.features):
        raise BackendError(
            f"LANEWISE_CPU is {named.cpu!r}, and this {host.cpu} processor cannot run that code.",
            "name an older processor of the same architecture, or unset it.",
        )
    return named or host


def identity(target: Target) -> tuple[object, ...]:
    """All that shapes an object file apart from its text, as part of a cache key."""
    with _lock:
        llvm = _llvm()
        compiler = sys.modules["llvmlite"].__version__, llvm.llvm_version_info, llvm.get_process_triple()
        return *compiler, target.architecture, target.cpu, sorted(target.features), _features(target)


def _features(target: Target) -> str:
    """What LLVM may use beyond, or must leave out of, the processor that `target` names."""
    host, features = _host()
    switches = [features] if target == host and features else []
    if target.architecture == "x86_64" and _llvm().llvm_version_info[0] >= _FIRST_TO_MISCOMPILE_MASKS:
        switches.append("-avx512vl")
    return ",".join(switches)


def _machine(target: Target, level: int = 2, is_linkable: bool = False) -> Any:
    llvm, host = _llvm(), _host()[0]
    triple = llvm.get_process_triple()
    if target.architecture != host.architecture:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        triple = f"{target.architecture}-unknown-linux-gnu"
    # Otherwise the default, large code model: the loader may put code and constants more than 2 GiB apart.
    model = {"reloc": "pic", "codemodel": "small"} if is_linkable else {"jit": True}
    return llvm.Target.from_triple(triple).create_target_machine(target.cpu, _features(target), opt=level, **model)


_compiler = cache(_machine)


def compile_object(text: str, target: Target) -> bytes:
    """Optimise a module and give its object file."""
    with _lock:
        llvm, machine = _llvm(), _compiler(target, 0 if _is_huge(text) else 2)
        # A context keeps every constant that it has seen, so each module gets its own.
        with llvm.create_context() as context, _optimised(text, context, machine) as module:
            return _emitted(module, context, machine, target)


def linkable_object(text: str, others: Mapping[str, str], target: Target) -> bytes:
    """An object file for a C linker. Each of the `others` is a module with one function, which only `text` calls."""
    with _lock:
        llvm, machine = _llvm(), _compiler(target, 2, True)
        llvm.initialize_native_asmparser()
        with llvm.create_context() as context, _optimised(text, context, machine) as module:
            for name, other in others.items():
                module.link_in(_optimised(other, context, machine))
                module.get_function(name).linkage = "internal"
            return _emitted(module, context, machine, target)


def _emitted(module: Any, context: Any, machine: Any, target: Target) -> bytes:
    """LLVM turns a store of a choice between a value and what was there into a masked store. Without AVX-512VL it can
    give that a mask of the wrong type, and end the process (llvm-project 201609). It leaves a volatile store alone.
    Stores are marked only now, since SROA leaves those alone too, and llvmlite can only mark them as text.
    """
    if "avx512f" not in target.features or _llvm().llvm_version_info[0] < _FIRST_TO_MISCOMPILE_MASKS:
        return bytes(machine.emit_object(module))
    with _llvm().parse_assembly(str(module).replace("\n  store <", "\n  store volatile <"), context) as marked:
        return bytes(machine.emit_object(marked))


def _is_huge(text: str) -> bool:
    return text.count(":\n") > _MOST_OPTIMISED_BLOCKS


def _optimised(text: str, context: Any, machine: Any) -> Any:
    with contextlib.ExitStack() as on_failure:  # A module must not outlive its context.
        try:
            module = on_failure.enter_context(_llvm().parse_assembly(text, context))
            module.verify()
        except RuntimeError as error:
            raise InternalError(f"LLVM refused the generated code: {error}") from None
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        _optimise(module, machine, _is_huge(text))
        on_failure.pop_all()
        return module


def _optimise(module: Any, machine: Any, is_huge: bool) -> None:
    """The code is vector code already, so these few passes do as well as -O2 in a fraction of the time."""
    llvm = _llvm()
    with (
        llvm.create_pipeline_tuning_options() as tuning,
        llvm.create_pass_builder(machine, tuning) as builder,
        llvm.create_new_module_pass_manager() as manager,
    ):
        manager.add_sroa_pass()
        if not is_huge:
            manager.add_simplify_cfg_pass()
            manager.add_instruction_combine_pass()
            manager.add_simplify_cfg_pass()
        manager.run(module, builder)


class Library:
    """A loaded object file. Its code is freed with this object."""

    def __init__(self, object_file: bytes, symbols: Mapping[str, int] | None = None) -> None:
        """`symbols` has the addresses of those that it needs, and that are not in the process's libraries."""
        with _lock:
            llvm = _llvm()
            for name, address in (symbols or {}).items():
                llvm.add_symbol(name, address)
            self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine(_host()[0]))
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(object_file))
            self._engine.finalize_object()

    def address(self, symbol: str) -> int:
        with _lock:
            address: int = self._engine.get_function_address(symbol)
        if not address:
            raise InternalError(f"The compiled code has no function called {symbol}.")
        return address

    def keep_forever(self) -> None:
        """Never free the code, even at exit: for code that threads stay in."""
        self._engine.detach()
