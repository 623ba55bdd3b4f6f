"""Slices, reshapes and transposes of traced arrays, and the index arithmetic behind them."""

import itertools
import math
from random import Random

import numpy as np
import pytest
from support.fusion import assert_as_numpy, whole

import lanewise as lw
from lanewise.backends.layout import dense_strides
from lanewise.graph.fusion import lowering
from lanewise.graph.model.index_maps import IndexMap, Term, Window

VIEWS = {
    "slices": lambda x: x[1:, 2:5, :-1],
    "steps": lambda x: x[::2, 1::3, ::5],
    "negative steps": lambda x: x[::-1, 4:0:-2, ::-3],
    "integers": lambda x: x[-1, :, 3],
    "one element": lambda x: x[1, 2, 3],
    "None and dots": lambda x: x[None, ..., None, 2],
    "past the ends": lambda x: x[-99:99, 5:99],
    "nothing": lambda x: x[:, 4:2],
    "reshape": lambda x: x.reshape(8, -1, 3),
    "transpose": lambda x: x.transpose(1, 2, 0),
    "T, mT and swapaxes": lambda x: x.T.mT.swapaxes(0, -1),
    "squeeze": lambda x: x[:1, :, None].squeeze(),
    "ravel of transposed": lambda x: x.T.ravel(),
    "transposed in other rows": lambda x: x[:3, :5, :7].T.reshape(5, 21).T.reshape(7, 15),
    "a slice of raveled": lambda x: x.T.ravel()[5:-7:3],
    "reversed and raveled": lambda x: x[:, ::-1].ravel()[::-1].reshape(6, -1),
    "rows": lambda x: sum(x),
}
LAYOUTS = {
    "dense": lambda: whole(4, 6, 10),
    "fortran": lambda: np.asfortranarray(whole(4, 6, 10)),
    "stepped": lambda: whole(8, 7, 31)[::-2, 1:, 1::3],
    "broadcast": lambda: np.broadcast_to(whole(4, 1, 10), (4, 6, 10)),
    "windows": lambda: np.lib.stride_tricks.sliding_window_view(whole(4, 15), 10, axis=1),
    "byte-swapped": lambda: whole(4, 6, 10).astype(">f4"),
    "unaligned": lambda: np.frombuffer(b"." + whole(4, 6, 10).tobytes(), np.float32, offset=1).reshape(4, 6, 10),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("view", VIEWS)
def test_views_before_and_after_arithmetic(view, layout):
    look = VIEWS[view]
    assert_as_numpy(lambda x: (look(x) * 2, look(x + 1), look(x * x).sum()), LAYOUTS[layout](), backend="debug")


@pytest.mark.sample(host=1)
def test_views_on_each_backend(backend):
    assert_as_numpy(lambda x: [look(x + 1) * 2 for look in VIEWS.values()], LAYOUTS["stepped"](), backend=backend)


@pytest.mark.parametrize("shapes", [[(3, 1), (4,)], [(2, 1, 40), (5, 1)], [(), (3,)], [(0, 3), (1,)], [(), ()]])
def test_broadcasting(shapes, backend):
    assert_as_numpy(lambda x, y: x * y - y, *(whole(*shape) for shape in shapes), backend=backend)


def test_a_result_is_a_new_array_in_the_order_of_its_inputs():
    x = whole(5, 6)
    same, turned = lw.fuse(lambda x: (x, x.T + 1))(x)
    assert not np.shares_memory(same, x)
    assert same.flags.c_contiguous
    assert turned.flags.f_contiguous


def random_view(rng, shape):
    """A shape, and where its elements lie among those of a dense array of `shape`."""
    offset, axes = 0, []
    for extent, stride in zip(shape, dense_strides(shape), strict=True):
        cut = rng.randrange(extent)
        taken = range(extent)[rng.choice([np.s_[:], np.s_[:], np.s_[::-1], np.s_[cut:], np.s_[cut::-2], np.s_[::3]])]
        offset += taken.start * stride
        axes.append((len(taken), taken.step * stride))
    axes += [(rng.randint(1, 3), 0)] * (rng.random() < 0.2)
    rng.shuffle(axes)
    return tuple(extent for extent, _ in axes), Window(offset, tuple(stride for _, stride in axes))


def factors(rng, size):
    first = rng.choice([each for each in range(1, size + 1) if size % each == 0])
    return (first, size // first) if rng.random() < 0.6 else (first, *factors(rng, size // first))


def positions(form, domain):
    points = dict(enumerate(np.indices(domain)))
    steps = (term.step * (points[term.source] // term.unit % term.extent) for term in form.terms)
    return sum(steps, np.full(domain, form.offset))


def test_forms_go_through_windows_as_brute_force_does():
    rng, verdicts = Random(0), []
    for _ in range(3000):
        shape, windows = tuple(rng.choice([1, 2, 3, 4, 6, 8]) for _ in range(rng.randint(1, 4))), []
        for _ in range(rng.randint(1, 3)):
            windows.append(random_view(rng, shape))
            size = math.prod(windows[-1][0])
            shape = rng.choice([windows[-1][0], factors(rng, size)])
        domain = factors(rng, size)
        form, expected = IndexMap.counting(*enumerate(domain)), np.arange(size).reshape(domain)
        for shape, window in reversed(windows):
            indices = np.unravel_index(expected, shape)
            expected = window.offset + sum(k * stride for k, stride in zip(indices, window.strides, strict=True))
            form = form.through(shape, window)
            verdicts.append(form is not None)
            if form is None:
                break
            np.testing.assert_array_equal(positions(form, domain), expected)
    assert 0.6 < np.mean(verdicts) < 1


def test_transposes_always_have_a_form():
    shape = 2, 3, 4, 5
    for first, second in itertools.product(itertools.permutations(range(4)), repeat=2):
        strides = dense_strides(shape, first)
        form = IndexMap.of(0, (Term(axis, 1, extent, strides[axis]) for axis, extent in enumerate(shape)))
        inner = tuple(shape[axis] for axis in first)
        assert form.through(inner, Window(0, dense_strides(inner, second))) is not None


@pytest.mark.parametrize("shift", [-1, 1])
def test_a_region_outside_its_storage_is_never_launched(shift, monkeypatch):
    region = lowering.Footprint
    monkeypatch.setattr(
        lowering, "Footprint", lambda storage, form, *rest: region(storage, form._replace(offset=shift), *rest)
    )
    with pytest.raises(lw.InternalError, match="outside `x`"):
        lw.fuse(lambda x: x + 1).explain(whole(3, 4))
