"""Named tuples and dataclasses in kernels, against the same functions run by Python."""

import copy
import math
from dataclasses import InitVar, astuple, dataclass, field, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pytest
from support.sources import define

import lanewise as lw


class Vec(NamedTuple):
    x: float
    y: float = 2.0
    SIZE = 2

    def __add__(self, other):
        return Vec(self.x + other.x, self.y + other.y)

    def __radd__(self, other):
        return Vec(self.x + other, self.y + other)

    def __mul__(self, other):
        if isinstance(other, Vec):
            return self.x * other.x + self.y * other.y
        return type(self)(self.x * other, self.y * other)

    __rmul__ = __mul__

    def __neg__(self):
        return self * -1

    def __abs__(self):
        return math.sqrt(self * self)

    @property
    def total(self):
        return self.x + self.y

    @staticmethod
    def zero():
        return Vec(0.0, 0.0)

    @classmethod
    def both(cls, v):
        return cls(v, y=v)


@dataclass
class Box:
    v: Any
    n: int = 0

    def bump(self, by=1):
        if by > 1:
            self.v += by
            return self
        self.n += 1
        return self

    def __iadd__(self, other):
        self.v += other
        return self

    def __bool__(self):
        return self.v > 1

    @property
    def twice(self):
        return 2 * self.v

    @twice.setter
    def twice(self, value):
        self.v = value / 2


@dataclass(slots=True)
class Crate:
    inner: Box
    spare: Box = field(default_factory=lambda: Box(5.0))


@dataclass(frozen=True, order=True)
class Shape:
    size: float
    scale: InitVar[float] = 1.0
    area: float = field(init=False, compare=False)
    SIDES: ClassVar[int] = 4

    def __post_init__(self, scale):
        object.__setattr__(self, "area", scale * self.size**2)

    def cost(self):
        return self.area + self.SIDES

    def __call__(self, t):
        return self.size * t


@dataclass(frozen=True)
class Painted(Shape):
    coat: float = field(default=3.0, kw_only=True)

    def cost(self):
        return super().cost() * self.coat


@dataclass(init=False)
class Span:
    low: float
    high: float

    def __init__(self, a, b):
        if a < b:
            self.low, self.high = a, b
        else:
            self.low, self.high = b, a

    def __contains__(self, v):
        return self.low <= v <= self.high

    def __iter__(self):
        return iter((self.high, self.low))

    def __getitem__(self, k):
        return self.low + k

    def __len__(self):
        return 7


@dataclass
class Pair:
    a: float
    b: float

    def __iter__(self):
        yield self.b
        yield self.a


NOTHING, SHAPES = Box(-1.0), [Shape(1.0), Shape(2.0), Shape(3.0, 2.0)]
NAMES = {k: v for k, v in globals().items() if not k.startswith(("_", "@"))} | {"copy": copy, "astuple": astuple}

# Bodies of `f(a, n)`, for a float and an integer from 0 to 3.
PROGRAMS = {
    "named": "p = Vec(a) + Vec(y=n, x=1); x, y = (2 * -p)._replace(x=a)\nreturn x, y, abs(p), p.total, p * p, p.SIZE",
    "classes": "p = sum((Vec.both(a), Vec.zero(), Vec._make((n, 1))))\n"
    "return p[0], p.y, len(p), (Vec(1.0) * 3).x, p * Vec(1)",
    "compare": """
        p, s = Vec(a, n), Shape(a)
        named = p == (1, 1), p != Vec(0, 0), p < (1, 2), p >= Vec(2, 2)
        return *named, s == Shape(1), s > SHAPES[0], s != p, s in SHAPES
    """,
    "inherit": "s = Painted(a, 2, coat=n); t = replace(s, size=1.5); return s.cost(), t.cost(), s(2), SHAPES[1].cost()",
    "init": "s = Span(a, 1.5); x, y = s; return x, y, n in s, n not in s, s[n], len(s), *astuple(s)",
    "table": "s = SHAPES[n % 3]; return s.area, (Vec(a), Vec(1, a))[n % 2].total, (s if a > 1 else Shape(a)).cost()",
    "alias": "p = Box(a); q = p; c = Crate(p); q.bump(n).bump(); c.inner += 2; return p.v, p.n, c.spare.v, p is q",
    "copies": "p = Box(a); q, r = replace(p), copy.copy(p); p.twice = 9; return p.v, q.v, r.twice, not q, bool(r)",
    "order": "p = Box(a); t = (p, p.v, [p.bump(2).v for _ in (0, 1)][0], n > 1 and p.bump(3).v); return t[0].v, *t[1:]",
    "loop": """
        p = Box(a)
        c = Crate(p)
        for k in range(n):
            for _ in range(k + 1):
                c.inner.bump(k)
            if p.v > 4:
                break
            c.spare = Box(c.spare.v + p.n)
        return p.v, p.n, c.spare.v
    """,
    "nearest": """
        best = NOTHING
        for k in range(n):
            hit = Box(math.sin(a * k))
            hit.n = k
            if hit.v > best.v:
                best = hit
        return best.v, best.n
    """,
    "carried": """
        p, q = Box(a), Box(1.0)
        while p.n < n:
            q.v = -q.v
            p, q = Box(p.v + q.v, p.n), Box(q.v * 2)
            p.n += 1
        p.v += 1
        return p.v, q.v
    """,
    "nested": """
        c = Crate(Box(a))
        for k in range(n):
            if k == 1:
                c = Crate(Box(c.inner.v * 2))
            for _ in range(2):
                c.inner = replace(c.inner).bump(k)
        return *Pair(c.inner.v, c.inner.n), c.spare.v
    """,
    "chosen": "p = Box(a) if n > 1 else Box(2.0, 3)\np.bump(n)\nreturn p.v, p.n",
    "returns": """
        p = Box(a)
        for k in range(4):
            p.n += k
            if k == n:
                return p.n, p.v
            p.v *= 2
        return 0, 0.0
    """,
}


def function_of(body):
    lines = [line for line in body.splitlines() if line.strip()]
    margin = len(lines[0]) - len(lines[0].lstrip())
    return define("def f(a, n):\n" + "".join(f"    {line[margin:]}\n" for line in lines), **NAMES)["f"]


@lw.kernel
def apply(f, a, n, out):
    i = lw.global_id()
    for k, value in enumerate(f(a[i], n[i])):
        out[i, k] = value


def run(f, backend="reference", width=8):
    a, n = np.tile(np.float32([0, 1, 2, 2.5]), 4), np.repeat(np.int32([0, 1, 2, 3]), 4)
    out = np.zeros((16, width), np.float32)
    apply(lw.func(f), a, n, out, grid=16, backend=backend)
    return out, list(zip(a.tolist(), n.tolist(), strict=True))


@pytest.mark.sample(8)
@pytest.mark.parametrize("name", PROGRAMS)
def test_as_python_does(name, backend):
    f = function_of(PROGRAMS[name])
    out, inputs = run(f, backend, len(f(1.0, 1)))
    np.testing.assert_allclose(out, np.array([f(*each) for each in inputs], float), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("p, q = Box(a), Box(a)\nr = p if n else q\nr.v = 1\nreturn p.v,", "may or may not be this one"),
        ("p, q = Box(a), Box(a)\nr = lw.select(n, p, q)\np.bump(2)\nreturn r.v,", "may or may not be this one"),
        (
            "p, q = Box(a), Box(a)\nfor k in range(n):\n  p = q = Box(a)\np.v = 0\nreturn q.v,",
            "may or may not",
        ),
        ("b = Box(a)\nfor k in range(3):\n  h = Box(a)\n  b = h\nh.v = 7\nreturn b.v,", "may or may not"),
        ("p, c = Box(a), Box(0.0)\nfor k in range(n):\n  c.v += 1\n  c = p\nreturn p.v,", "may or may not"),
        ("p = Box(a) if n else NOTHING\np.v = 1", "from outside"),
        ("Shape(a).size = 1", "dataclasses.replace"),
        ("Crate(Box(a)).other = 1", "its fields are inner, spare"),
        ("p = Box(a)\nreturn (p if n else Box(a)) is p,", "cannot tell"),
        ("return Box(a) - 1,", "no `__sub__`"),
        ("return Box(a) < Box(a),", "no `__lt__`"),
        ("p = Box(a) if n else None\nreturn p.v,", "the dataclass `Box` on one"),
        ("p = Box(a) if n else Box('a')\nreturn p.n, p.v", "`.v` differs"),
        ("p = Box()", "missing a required argument"),
    ],
)
def test_refusals(body, words):
    with pytest.raises(lw.CompileError, match=words):
        run(function_of(body))


def test_select_vectors_arrays_and_kernel_methods(backend):
    @dataclass
    class Body:
        at: Any
        log: Any

        @lw.func
        def note(self, i):
            self.log[i] += lw.sqrt(self.at[1])

    @lw.kernel
    def k(x, log):
        i = lw.global_id()
        a, b = Body(lw.vector(x[i], x[i]), log), Body(lw.splat(9.0, 2), log)
        a.at[1] += 3
        chosen = lw.select(i == 0, a, b)
        chosen.note(i)
        x[i] = lw.select(chosen.at[0] == a.at[0], Vec(1, 2), Vec(3, 4)).total

    x, log = np.ones(2, np.float32), np.zeros(2, np.float32)
    k(x, log, grid=2, backend=backend)
    assert (x.tolist(), log.tolist()) == ([3, 7], [2, 3])


def test_matrices_and_views_in_fields(backend):
    @dataclass
    class Point:
        x: Any
        f: Any

        def step(self, dt):
            self.x += self.f @ lw.vector(dt, dt)
            self.f[0, 1] += 1

    @lw.kernel
    def k(x, n):
        i = lw.global_id()
        for _ in range(n):
            p = Point(x[i], lw.eye(2, lw.f32))
            for _ in range(n):
                p.step(0.5)
            if i:
                p = replace(p, x=p.x * 2)
            p.x.y += p == p

    x = np.zeros((2, 2), np.float32)
    k(x, 2, grid=2, backend=backend)
    assert x.tolist() == [[3, 4], [3, 2]]


def test_a_workgroup_reduces_structs(backend):
    @lw.func
    def farther(a, b):
        return a if a.a > b.a else b

    @lw.kernel(workgroup_size=4)
    def k(x, out):
        i = lw.global_id()
        out[i] = lw.group_reduce(farther, Pair(x[i], Vec(i, 2 * i))).b.total

    out = np.zeros(4, np.int32)
    k(np.float32([1, 2, 5, 3]), out, groups=1, backend=backend)
    assert out.tolist() == [6] * 4


def test_a_count_in_a_field_is_64_bits():
    @lw.kernel
    def k(x, out):
        box, made, named = Box(0), Box(0), Vec(0, 0)
        for j in range(len(x)):
            box.v += x[j]
            made, named = Box(made.v + x[j]), named._replace(x=named.x + x[j])
        out[0], out[1], out[2] = box.v, made.v, named.x

    out = np.zeros(3, np.int64)
    k(np.full(4, 2**30, np.int32), out, grid=1, backend="reference")
    assert out.tolist() == [2**32] * 3


@dataclass
class World:
    shape: Any
    box: Box
    shapes: list
    count: lw.comptime = 2
    title: str = "a"
    notes: dict = field(default_factory=dict)

    def __post_init__(self):
        self.extra = 0.5

    def value(self):
        return self.box.twice + self.shapes[1].cost() + self.extra + len(lw.splat(0, self.count)) + (self.title == "b")


@lw.kernel
def fill(world):
    world.shape[lw.global_id()] = world.value()


def test_arguments_are_run_time_values(backend):
    world, programs = World(np.zeros(2, np.float32), Box(1.0), SHAPES), set()
    for world.box.v, world.extra in ((1.0, 0.5), (2.0, 0.5), (3.0, 4.0)):
        fill(world, grid=2, backend=backend)
        assert world.shape.tolist() == [2 * world.box.v + 8 + world.extra + 2] * 2
        programs.add(id(fill.program(world)))
    assert len(programs) == 1
    world.title, world.count = "b", 3
    fill(world, grid=2, backend=backend)
    assert world.shape[0] == 22


def test_short_arrays_in_fields_act_as_vectors(backend):
    @lw.kernel
    def k(boxes, wind, out):
        i = lw.global_id()
        out[i] = boxes[i].twice - wind.x * wind.y

    boxes, out = (Box(np.float32([1, 2])), Box(np.float32([3, 4]))), np.zeros((2, 2), np.float32)
    k(boxes, Vec(np.float32([1, 0]), 0.5), out, grid=2, backend=backend)
    assert out.tolist() == [[1.5, 4], [5.5, 8]]


def test_a_changed_field_is_replayed(monkeypatch):
    world = World(np.zeros(2), Box(1.0), SHAPES)
    fill(world, grid=2, backend="cpu")
    monkeypatch.setattr(fill, "_specialize", None)
    other = replace(world, box=Box(5.0), shape=np.zeros(2))
    fill(other, grid=2, backend="cpu")
    assert other.shape[0] == 20.5


def test_an_argument_cannot_be_changed():
    with pytest.raises(lw.CompileError, match="from outside"):
        lw.kernel(lambda box: box.bump() and None).program(Box(1.0))


def test_a_changed_method_or_captured_field_recompiles(monkeypatch):
    f = lw.func(function_of("return Vec(a).total, (Box(a) if n else NOTHING).v"))
    a, n, out = np.ones(1), np.zeros(1, int), np.zeros((1, 2))
    apply(f, a, n, out, grid=1, backend="reference")
    monkeypatch.setattr(NOTHING, "v", 8.0)
    apply(f, a, n, out, grid=1, backend="reference")
    assert out.tolist() == [[3, 8]]
    monkeypatch.setattr(Vec, "total", property(lambda self: self.x - self.y))
    apply(f, a, n, out, grid=1, backend="reference")
    assert out.tolist() == [[-1, 8]]


def test_arithmetic_on_a_captured_dataclass_recompiles_only_for_a_change():
    @dataclass
    class Force:
        v: float

        def __mul__(self, k):
            return Force(self.v * k)

        @property
        def opposite(self):
            return self * -1

    gravity, out = Force(3.0), np.zeros(1)

    @lw.kernel
    def k(out):
        out[0] = (gravity * 4).v + gravity.opposite.v + (gravity * out[0]).v

    assert k.program(out) is k.program(out)
    gravity.v = 5.0
    k(out, grid=1, backend="reference")
    assert out[0] == 15


def test_in_a_fused_function(backend):
    @lw.fuse
    def stepped(x, box):
        y = x * box.v
        fill(World(y, Box(box.v * 2), SHAPES), grid=1)
        add(box, y, grid=2)
        return y

    @lw.kernel
    def add(box, y):
        y[lw.global_id()] += box.twice

    box = Box(1.0)
    for box.v in (1.0, 3.0):
        assert stepped(np.ones(2, np.float32), box, backend=backend).tolist() == [6 * box.v + 10.5, 3 * box.v]


def test_print(capsys):
    run(function_of("if a == 1 and n == 1:\n  print(Box(Vec(n, 3)), f'{Vec(n, n)}')\nreturn ()"))
    assert capsys.readouterr().out == f"{Box(Vec(1, 3))} {Vec(1, 1)}\n"


def test_a_parameter_may_have_the_name_of_a_setting(backend):
    @lw.kernel
    def k(grid, groups, backend, workgroup_size, scale=1):
        grid[lw.global_id()] = (groups + backend + workgroup_size) * scale

    x = np.zeros(3, np.int32)
    k(x, 1, 2, 3, scale=2, grid=2, backend=backend)
    assert x.tolist() == [12, 12, 0]
    with pytest.raises(lw.ArgumentError, match="Pass `grid` by position"):
        k(grid=x)
    with pytest.raises(lw.ArgumentError, match="no default"):
        lw.kernel(lambda x, grid=3: None)
