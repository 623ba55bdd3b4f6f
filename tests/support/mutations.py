"""Random damage to IR text, and what must hold whatever the damage."""

import contextlib
import io
import math
import random
import re
from pathlib import Path

import numpy as np
from support import index_programs

import lanewise as lw
from lanewise.ir import OPERATIONS, Buffer, walk
from lanewise.ir.instructions import ACCESSES, COLLECTIVES, LOOPS, POSITIONS
from lanewise.ir.types import BY_NAME

FIXTURE = Path(__file__).parents[1] / "ir" / "files" / "format-1.lwir"
TOKEN = re.compile(r'@?"[^"\n]*"|[%@]?[-\w.]+|\S')
KINDS = [
    [*OPERATIONS, *sorted(ACCESSES | COLLECTIVES | POSITIONS), "cast", "bitcast", "var", "get", "set", "stride"],
    list(BY_NAME),
    "0 1 2 3 -1 31 32 33 64 65 1024 2147483647 -2147483648 9223372036854775807 -9223372036854775808".split(),
    "0.5 -2.5 -0.0 inf -inf nan 1e38 1e-45 true false".split(),
    "read write read_write".split(),
    "flat offset fast portable".split(),
    "shared local".split(),
    "break continue barrier".split(),
    ['""', r'"*/\n\\"', r'"\ud800"', r'"\u0000%"', "加", "x", "k"],
]
TRIPS = 3


def sample(rng):
    """A valid text: a random program, or a few of the fixture's results and all that they need."""
    if rng.random() < 0.3:
        return lw.dumps(index_programs.random_case(rng.randrange(1000)).program)
    kept, needed = [], set()
    for line in reversed(FIXTURE.read_text("utf-8").splitlines()):
        line = line.partition("  #")[0]
        optional = re.match(r"%(\w+): .*[^{]$", line)
        if (optional[1] in needed) if optional else (not line.startswith("store @out") or rng.random() < 0.05):
            kept.append(line)
            needed.update(re.findall(r"%(\w+)", line))
    return "\n".join(line for line in reversed(kept) if line and not line.startswith("#"))


def mutate(text, rng):
    """Mostly a token for another of its kind, since text that still validates reaches the most code."""
    lines = text.split("\n")
    here, there = rng.randrange(len(lines)), rng.randrange(len(lines))
    choice = rng.random()
    if choice < 0.65 and (tokens := list(TOKEN.finditer(lines[here]))):
        token = rng.choice(tokens)
        if token[0][0] in "%@":
            others = re.findall(rf"{token[0][0]}[\w.]+", "\n".join(lines[: here + 1])) or KINDS[-1]
        else:
            others = next((kind for kind in KINDS if token[0] in kind), rng.choice(KINDS))
        lines[here] = lines[here][: token.start()] + rng.choice(others) + lines[here][token.end() :]
    elif choice < 0.72:
        return text.replace(*rng.sample(KINDS[1], 2))
    elif choice < 0.8:
        lines.insert(there, lines.pop(here))
    elif choice < 0.87:
        lines.insert(there, rng.choice([lines[here], *KINDS[7]]))
    elif choice < 0.92:
        del lines[here]
    else:
        cut = rng.randrange(len(lines[here]) + 1)
        noise = rng.choice([*'"\\#%@{}[](),:=.-9 \r\0\x85\ufeff\udc80²٣', ""])
        lines[here] = lines[here][:cut] + noise + lines[here][cut + rng.randrange(3) :]
    return "\n".join(lines)


def accepted(text):
    """The program, if the text loads and validates. Any error but a CompileError escapes."""
    try:
        program = lw.loads(text.encode("utf-8", "surrogateescape"))
    except lw.CompileError as error:
        assert "Fix: " in str(error)
        return None
    written = lw.dumps(program)
    assert lw.dumps(lw.loads(written)) == written
    return None if [str(fault) for fault in lw.validate(program)] else program


def mutant(seed, steps=12):
    """A valid program some mutations away from a sample. The mutations that were refused are tested on the way."""
    rng = random.Random(seed)
    text = sample(rng)
    assert accepted(text)
    for _ in range(steps):
        if accepted(candidate := mutate(text, rng)):
            text = candidate
    return lw.loads(text.encode("utf-8", "surrogateescape"))


def with_short_loops(program):
    """Each loop leaves after a few trips, so that none is endless."""
    counters = [instr for instr in walk(program.body) if instr.op in LOOPS]
    lines = []
    for line in lw.dumps(program).splitlines():
        if not re.match(r" *(loop|%\d+: \w+ = for .*) \{$", line):
            lines.append(line)
            continue
        counters.pop()
        lines += f"""%none.N: i32 = const 0
            %trips.N: i32 = var %none.N
            {line}
            %one.N: i32 = const 1
            %most.N: i32 = const {TRIPS}
            %old.N: i32 = get %trips.N
            %new.N: i32 = add %old.N, %one.N
            set %trips.N, %new.N
            %over.N: bool = gt %new.N, %most.N
            if %over.N {{
            break
            }}""".replace(".N", f".{len(counters)}").splitlines()
    assert not counters
    return lw.loads("\n".join(lines))


def exercise(program):
    """Compile it as it is for both targets, and run it. Its results mean nothing, since it may race or stray."""
    assert "__global__" in lw.emit(program, "cuda").encode().decode()
    assert "define" in lw.emit(program, "llvm").encode().decode()
    launch = lw.kernel(with_short_loops(program))
    for backend in ("reference", "cpu"):
        arguments = []
        for param in program.params:
            if isinstance(param, Buffer):
                shape = ((1,) * param.ndim + (3, 37))[2:]
                arguments.append(np.arange(math.prod(shape)).astype(param.dtype.numpy).reshape(shape))
            else:
                arguments.append(1)
        with contextlib.redirect_stdout(io.StringIO()), contextlib.suppress(lw.BoundsError):
            launch(*arguments, groups=2, backend=backend)
