"""The test that an x86 processor is of the level that some code was built for."""

from __future__ import annotations

from lanewise.backends.cpu.target import NAMED, Target
from lanewise.backends.cpu.writer import I32, Type
from lanewise.export.code import Code, Module, Value, Variable, Word

_EXTENDED = 0x8000_0001
_OSXSAVE = 27
_LEVELS = {
    # The bits of CPUID's leaf 1 in ECX, leaf 7 in EBX and leaf 0x80000001 in ECX, and of the state that the OS saves.
    "x86-64-v2": ((0, 9, 13, 19, 20, 23), (), (0,), ()),
    "x86-64-v3": ((12, 22, _OSXSAVE, 28, 29), (3, 5, 8), (5,), (1, 2)),
    "x86-64-v4": ((), (16, 17, 28, 30, 31), (), (5, 6, 7)),
}


def write_test(module: Module, target: Target) -> None:
    """Define `@.is_supported`. CPUID is slow, above all in a virtual machine, so a good answer is kept."""
    code, levels = Code(module), [bits for name, bits in _LEVELS.items() if NAMED[name].features <= target.features]
    known = code.address_of(module.zeros(".supported", 1))
    with code.if_(code.peek(known) == 0):
        has_all: Value = 1
        for k, found in enumerate(_features(code) if levels else ()):
            mask = sum(1 << bit for level in levels for bit in level[k])
            has_all &= found & mask == mask
        code.publish(known, has_all)
    code.define(".is_supported", code.peek(known))


def _features(code: Code) -> list[Value]:
    def registers(instruction: str, outputs: str, inputs: dict[str, int]) -> list[Word]:
        kind = Type("{" + ", ".join(["i32"] * len(outputs)) + "}")
        constraints = ",".join([*(f"={{e{x}x}}" for x in outputs), *(f"{{e{x}x}}" for x in inputs)])
        given = ", ".join(str(I32.constant(x)) for x in inputs.values())
        found = code.let(kind, f'call {kind} asm sideeffect "{instruction}", "{constraints}"({given})')
        return [code.word(code.let(I32, f"extractvalue {found}, {k}")) for k in range(len(outputs))]

    def cpuid(leaf: int) -> list[Word]:
        return registers("cpuid", "abcd", {"a": leaf, "c": 0})

    basic, saved = cpuid(1)[2], Variable(code)
    with code.if_(basic >> _OSXSAVE & 1):
        saved.value = registers("xgetbv", "ad", {"c": 0})[0]
    return [basic, code.choose(cpuid(0)[0] >= 7, cpuid(7)[1], 0), cpuid(_EXTENDED)[2], saved.value]
