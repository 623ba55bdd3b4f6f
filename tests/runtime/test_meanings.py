"""Arrays that mean more than their numbers are refused, and each fix that is named works."""

import numpy as np
import pytest

import lanewise as lw
from lanewise import ops


@lw.elementwise
def plus(a, b):
    return a + b


@lw.kernel
def add_one(x):
    x.flat[lw.global_id()] += 1


class Length(np.ndarray):
    unit = "m"


class Modular(np.ndarray):
    def __add__(self, other):
        return (np.asarray(self) + np.asarray(other)) % 2


class Dispatching(np.ndarray):
    def __array_ufunc__(self, *args, **kwargs):
        return NotImplemented


class Tagged(np.ndarray):
    def __array_finalize__(self, parent):
        self.tag = getattr(parent, "tag", None)


class Forwarding:
    def __init__(self, magnitude):
        self.magnitude = magnitude

    def __getattr__(self, name):
        return getattr(self.magnitude, name)


class Quantity(Forwarding):
    units = "m"


class Logarithm(Forwarding):
    def __add__(self, other):
        return Logarithm(np.logaddexp(self.magnitude, other.magnitude))


class Series:
    __hash__ = None

    def __init__(self, values):
        self._values = values

    def __array__(self, dtype=None, copy=None):
        return self._values.copy()

    def to_numpy(self):
        return self._values


KINDS = {
    "units on a subclass": (lambda x: x.view(Length), "units.*np.asarray", np.asarray),
    "units on a wrapper": (Quantity, "units.*magnitude", lambda x: x.magnitude),
    "a mask": (np.ma.array, "mask.*filled", lambda x: x.filled(0)),
    "a matrix": (lambda x: x.view(np.matrix), "rules.*np.asarray", np.asarray),
    "an operator": (lambda x: x.view(Modular), "rules.*np.asarray", np.asarray),
    "a ufunc hook": (lambda x: x.view(Dispatching), "rules.*np.asarray", np.asarray),
    "a wrapper's operator": (Logarithm, "rules.*lw.asarray", lw.asarray),
    "labels": (Series, "to_numpy", lambda x: x.to_numpy()),
}
CALLS = {
    "elementwise": lambda x: plus(x, x),
    "fused": lambda x: lw.fuse(lambda a: a * a)(x),
    "captured": lambda x: lw.fuse(lambda a: a * x)(np.ones((2, 2))),
    "routine": ops.cumsum,
    "math": lw.exp,
    "kernel": lambda x: add_one(x, grid=4),
    "out": lambda x: plus(np.ones((2, 2)), 1.0, out=x),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_call_refuses_and_the_fix_works(kind):
    make, message, fix = KINDS[kind]
    plain = np.array([[1.0, 2.0], [3.0, 4.0]])
    for call in CALLS.values():
        call(plain.copy())  # So that there is a replay.
        with pytest.raises(lw.ArgumentError, match=f"(?s){message}"):
            call(make(plain))
    assert plus(fix(make(plain)), 1.0).tolist() == [[2, 3], [4, 5]]


@pytest.mark.parametrize("kind", ["units on a subclass", "units on a wrapper", "a mask"])
def test_asarray_drops_no_units_and_no_mask(kind):
    x = KINDS[kind][0](np.ones(2))
    for given in (x, [x, x], [[1.0, 2.0], x]):
        with pytest.raises(lw.ArgumentError, match="would be lost"):
            lw.asarray(given)


def test_asarray_takes_the_values_of_a_matrix_and_of_a_table():
    assert lw.asarray(np.eye(2).view(np.matrix)).tolist() == [[1, 0], [0, 1]]
    values = lw.asarray(Series(np.ones(2)), backend="cpu")
    assert values.tolist() == [1, 1]
    with pytest.raises(lw.ArgumentError, match="read-only"):
        add_one(values, grid=2)


def test_harmless_subclasses_and_wrappers_work(tmp_path, backend):
    mapped = np.memmap(tmp_path / "data", np.float32, "w+", shape=2)
    views = (np.zeros(2, np.float32).view(kind) for kind in (Tagged, np.recarray))
    for x in (mapped, *views, Forwarding(np.zeros(2, np.float32))):
        add_one(x, grid=2, backend=backend)
        assert plus(x, x, backend=backend).tolist() == [2, 2]


def test_a_hashable_object_with_an_array_form_is_still_a_compile_time_value():
    class Gain:
        factor = 3.0

        def __array__(self, dtype=None, copy=None):
            return np.array(self.factor)

    assert lw.fuse(lambda x, gain: x * gain.factor)(np.ones(1), Gain()).tolist() == [3]


def test_a_write_to_a_packed_field_is_never_lost():
    records = np.zeros(3, [("flag", "u1"), ("x", "f4")])
    field = lw.asarray(records["x"], backend="cpu")
    for write in (lambda: add_one(field, grid=3), lambda: plus(field, 1.0, out=field[:])):
        with pytest.raises(lw.ArgumentError, match="read-only"):
            write()
    plus(field, 1.0, out=records["x"])
    assert records["x"].tolist() == [1, 1, 1]


def test_compressed_columns_are_not_read_as_rows():
    sparse, scipy = pytest.importorskip("jax.experimental.sparse"), pytest.importorskip("scipy.sparse")
    rows, x = sparse.CSR.fromdense(np.float32([[1, 2], [0, 3]])), np.float32([1, 10])
    m = rows.T
    for call in (lambda: ops.spmv(m, x), lambda: ops.bfs(m, 0)):
        with pytest.raises(lw.ArgumentError, match=r"(?s)'csc'.*scipy.sparse.csc_array"):
            call()
    assert ops.spmv(scipy.csc_array((m.data, m.indices, m.indptr), m.shape).tocsr(), x).tolist() == [1, 32]
    assert ops.spmv(rows, rows.data[:2]).tolist() == [5, 6]
