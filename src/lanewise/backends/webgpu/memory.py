"""How accesses are written: single elements, runs of them, and atomics."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.backends.webgpu.bindings import Binding, is_indivisible
from lanewise.backends.webgpu.code import Code
from lanewise.backends.webgpu.shader_interface import ShaderInterface
from lanewise.backends.webgpu.spellings import cast, from_low_bits, held_as
from lanewise.ir import Buffer, DType, Instr
from lanewise.ir.types import bool_
from lanewise.passes.weak_types import in_32_bits

_UPDATES = {"atomic_add": "{0} + {1}", "atomic_min": "min({0}, {1})", "atomic_max": "max({0}, {1})"}


def as_type(text: str, source: DType, target: DType) -> str:
    """The same bits in another type of that width."""
    if source is target:
        return text
    if source.is_float:
        return as_type(f"lw_bits_{source}({text})", source.unsigned, target)
    return f"bitcast<{target}>({text})" if target.is_float else f"{target}({text})"


def from_words(dtype: DType, words: Sequence[str], position: int = 0) -> str:
    """One of the elements that these words hold."""
    word, shift = divmod(position * dtype.bits, 32)
    if dtype.is_narrow:
        return from_low_bits(dtype, f"({words[word]} >> {shift}u)" if shift else words[word])
    bits = words[word] if dtype.bits == 32 else f"lw_join(vec2({words[word]}, {words[word + 1]}))"
    return as_type(bits, dtype.unsigned, dtype)


def _low_bits(dtype: DType, value: str) -> str:
    return (
        f"(u32({value}) & {dtype.unsigned.max:#x}u)"
        if dtype.is_signed
        else f"u32({value})"
        if dtype is bool_
        else value
    )


class Accesses:
    def __init__(self, code: Code, interface: ShaderInterface) -> None:
        self._code, self._interface = code, interface

    def read(self, array: Buffer, offset: str, allowed: str, other: str) -> str:
        if allowed == "true":
            return self._code.let(self._load(array, offset))
        result = self._code.var(other)
        with self._code.when(allowed):
            self._code.line(f"{result} = {self._load(array, offset)};")
        return result

    def write(self, array: Buffer, offset: str, allowed: str, value: str) -> None:
        with self._code.when(allowed):
            if array.space != "global":
                self._store_own(array, offset, value)
            elif array.dtype.is_narrow:
                self._store_narrow(array, self._position(array, offset), value)
            else:
                self._store_words(array, self._position(array, offset), self._to_words(array.dtype, [value]))

    def read_run(self, instr: Instr, args: Sequence[str]) -> list[str]:
        array, count = instr.ref, instr.attr.count
        offset, whole, allowed, others = args[0], args[1], args[2:-count], args[-count:]
        if array.space != "global" or not instr.attr.aligned:
            return [self.read(array, f"{offset} + {k}i", allowed[k], others[k]) for k in range(count)]
        if whole == "true":
            return [self._code.let(value) for value in self._load_run(array, offset, count)]
        results = [self._code.var(other) for other in others]
        with self._code.when(whole):
            for result, value in zip(results, self._load_run(array, offset, count), strict=True):
                self._code.line(f"{result} = {value};")
        if not is_indivisible(instr):
            with self._code.when(f"!{whole}"):
                for k, result in enumerate(results):
                    with self._code.when(allowed[k]):
                        self._code.line(f"{result} = {self._load(array, f'{offset} + {k}i')};")
        return results

    def write_run(self, instr: Instr, args: Sequence[str]) -> None:
        array, count = instr.ref, instr.attr.count
        offset, whole, allowed, values = args[0], args[1], args[2:-count], args[-count:]
        is_aligned = array.space == "global" and instr.attr.aligned
        if is_aligned:
            with self._code.when(whole):
                self._store_words(array, self._position(array, offset), self._to_words(array.dtype, values))
        if not (is_aligned and is_indivisible(instr)):
            with self._code.when(f"!{whole}" if is_aligned else "true"):
                for k in range(count):
                    self.write(array, f"{offset} + {k}i", allowed[k], values[k])

    def atomic(self, instr: Instr, args: Sequence[str]) -> str:
        array, (offset, allowed, *operands) = instr.ref, args
        result = self._code.var(f"{held_as(instr.type)}(0)")
        with self._code.when(allowed):
            if array.space == "global" and array.dtype.is_narrow:
                self._swap_narrow(array, self._position(array, offset), result, *operands)
                return result
            if array.space == "global":
                binding, dtype = self._interface.binding_of[array], array.dtype.concrete
                cell, kind = f"&{binding.name}[{self._position(array, offset)}]", binding.atomic
                operands = [cast(held_as(array.dtype), dtype).format(each) for each in operands]
            else:
                cell, kind = f"&{self._interface.names[array]}[{offset}]", self._interface.atomic_arrays[array]
                dtype = held_as(array.dtype)
            assert kind is not None
            old = self._update(instr.op, cell, kind, dtype, operands)
            self._code.line(f"{result} = {cast(dtype, held_as(array.dtype)).format(old)};")
        return result

    def _swap_narrow(self, array: Buffer, position: str, result: str, expected: str, value: str) -> None:
        """A compare-and-swap of part of a word."""
        code, binding, dtype = self._code, self._interface.binding_of[array], array.dtype
        kind, cell = binding.atomic, f"&{binding.name}[{_scaled(position, dtype.itemsize, 4)}]"
        assert kind is not None
        shift = code.let(_shift_of(dtype, position))
        with code.block("loop"):
            old = code.let(f"atomicLoad({cell})")
            word = as_type(old, kind, kind.unsigned)
            code.line(f"{result} = {from_low_bits(dtype, f'({word} >> {shift})')};")
            code.line(f"if {result} != {expected} {{ break; }}")
            new = f"({word} & ~({dtype.unsigned.max:#x}u << {shift})) | ({_low_bits(dtype, value)} << {shift})"
            attempt = f"atomicCompareExchangeWeak({cell}, {old}, {as_type(new, kind.unsigned, kind)})"
            code.line(f"if {attempt}.exchanged {{ break; }}")

    def _update(self, op: str, cell: str, kind: DType, dtype: DType, operands: Sequence[str]) -> str:
        """Update a cell whose atomic type is `kind`, and give its old value."""
        code, bits = self._code, [as_type(each, dtype, kind) for each in operands]
        if op != "atomic_cas" and not dtype.is_float and (dtype is kind or op not in ("atomic_min", "atomic_max")):
            return as_type(code.let(f"atomic{op.removeprefix('atomic_').title()}({cell}, {bits[0]})"), kind, dtype)
        old = code.var(bits[0] if op == "atomic_cas" else f"atomicLoad({cell})")
        with code.block("loop"):
            if op == "atomic_cas":
                new = bits[1]
            else:
                new = as_type(_UPDATES[op].format(as_type(old, kind, dtype), operands[0]), dtype, kind)
            attempt = code.let(f"atomicCompareExchangeWeak({cell}, {old}, {new})")
            code.line(f"{old} = {attempt}.old_value;")
            # A weak exchange may fail for no reason.
            refused = f" || {old} != {bits[0]}" if op == "atomic_cas" else ""
            code.line(f"if {attempt}.exchanged{refused} {{ break; }}")
        return as_type(old, kind, dtype)

    def _position(self, array: Buffer, offset: str) -> str:
        """An element's number in its binding."""
        return self._code.let(f"{self._interface.start_of(array)} + u32({offset})")

    def _load(self, array: Buffer, offset: str) -> str:
        dtype = array.dtype
        if array.space != "global":
            element = f"{self._interface.names[array]}[{offset}]"
            if kind := self._interface.atomic_arrays.get(array):
                return as_type(f"atomicLoad(&{element})", kind, held_as(dtype))
            return f"{element} != 0u" if dtype is bool_ else element
        if not dtype.is_narrow:
            return self._load_run(array, offset, 1)[0]
        position = self._position(array, offset)
        (word,) = self._load_words(array, position, 1)
        return from_low_bits(dtype, f"({word} >> {_shift_of(dtype, position)})")

    def _load_run(self, array: Buffer, offset: str, count: int) -> list[str]:
        dtype = array.dtype.concrete
        words = self._load_words(array, self._position(array, offset), count * dtype.itemsize // 4)
        return [cast(dtype, in_32_bits(array.dtype)).format(from_words(dtype, words, k)) for k in range(count)]

    def _load_words(self, array: Buffer, position: str, count: int) -> list[str]:
        binding, let = self._interface.binding_of[array], self._code.let
        if count < binding.words:
            unit = _unit_at(binding, _scaled(position, array.dtype.itemsize, 4 * binding.words))
            word = _scaled(position, array.dtype.itemsize, 4)
            return [let(f"{unit}[({word} & {binding.words - 1}u) + {k}u]") for k in range(count)]
        units = [let(_unit_at(binding, place)) for place in _places(binding, array, position, count)]
        return units if binding.words == 1 else [f"{unit}.{part}" for unit in units for part in "xyzw"[: binding.words]]

    def _to_words(self, dtype: DType, values: Sequence[str]) -> list[str]:
        if dtype.is_narrow:
            parts = [_low_bits(dtype, value) for value in values]
            parts = [f"({x} << {k * dtype.bits % 32}u)" if k * dtype.bits % 32 else x for k, x in enumerate(parts)]
            step = 4 // dtype.itemsize
            return [self._code.let(" | ".join(parts[k : k + step])) for k in range(0, len(parts), step)]
        stored = dtype.concrete
        bits = [as_type(cast(in_32_bits(dtype), stored).format(value), stored, stored.unsigned) for value in values]
        if stored.bits == 32:
            return bits
        return [f"{pair}.{part}" for pair in [self._code.let(f"lw_split({each})") for each in bits] for part in "xy"]

    def _store_words(self, array: Buffer, position: str, words: Sequence[str]) -> None:
        binding = self._interface.binding_of[array]
        for k, place in enumerate(_places(binding, array, position, len(words))):
            unit = ", ".join(words[k * binding.words : (k + 1) * binding.words])
            unit = unit if binding.words == 1 else f"vec{binding.words}({unit})"
            if kind := binding.atomic:
                bits = as_type(unit if binding.words == 1 else f"lw_join({unit})", kind.unsigned, kind)
                self._code.line(f"atomicStore(&{binding.name}[{place}], {bits});")
            else:
                self._code.line(f"{binding.name}[{place}] = {unit};")

    def _store_narrow(self, array: Buffer, position: str, value: str) -> None:
        binding, dtype = self._interface.binding_of[array], array.dtype
        kind, cell = binding.atomic, f"&{binding.name}[{_scaled(position, dtype.itemsize, 4)}]"
        assert kind is not None
        shift = self._code.let(_shift_of(dtype, position))
        others = as_type(f"~({dtype.unsigned.max:#x}u << {shift})", kind.unsigned, kind)
        self._code.line(f"atomicAnd({cell}, {others});")
        self._code.line(f"atomicOr({cell}, {as_type(f'{_low_bits(dtype, value)} << {shift}', kind.unsigned, kind)});")

    def _store_own(self, array: Buffer, offset: str, value: str) -> None:
        element = f"{self._interface.names[array]}[{offset}]"
        if kind := self._interface.atomic_arrays.get(array):
            self._code.line(f"atomicStore(&{element}, {as_type(value, held_as(array.dtype), kind)});")
        else:
            self._code.line(f"{element} = {f'u32({value})' if array.dtype is bool_ else value};")


def _scaled(position: str, itemsize: int, unit_bytes: int) -> str:
    """The number of the unit in which an element starts."""
    shift = unit_bytes.bit_length() - itemsize.bit_length()
    return f"({position} >> {shift}u)" if shift > 0 else f"({position} << {-shift}u)" if shift else position


def _shift_of(dtype: DType, position: str) -> str:
    return f"(({position} & {4 // dtype.itemsize - 1}u) * {dtype.bits}u)"


def _places(binding: Binding, array: Buffer, position: str, words: int) -> list[str]:
    first = _scaled(position, array.dtype.itemsize, 4 * binding.words)
    return [f"{first} + {k}u" if k else first for k in range(words // binding.words)]


def _unit_at(binding: Binding, place: str) -> str:
    if (kind := binding.atomic) is None:
        return f"{binding.name}[{place}]"
    bits = as_type(f"atomicLoad(&{binding.name}[{place}])", kind, kind.unsigned)
    return bits if binding.words == 1 else f"lw_split({bits})"
