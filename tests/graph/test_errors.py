"""What cannot be traced is refused by name, with a fix."""

import queue

import numpy as np
import pytest
from support.fusion import whole

import lanewise as lw
from lanewise import ops


@lw.kernel
def fill(x):
    x[lw.global_id(), 0] = 1


REFUSED = [
    (lambda x: max(x, 0), "np.where"),
    (lambda x: range(x.argmax()), "not known"),
    (lambda x: x.tolist(), "not known"),
    (lambda x: f"{x.sum():.2f}".strip(), "A string"),
    (lambda x: np.unique(x), "`np.unique` cannot be traced"),
    (lambda x: x.unsqueeze(0), "no `unsqueeze`"),
    (lambda x: fill.program(x), "`x`"),
    (lambda x: x[x > 0][1:], r"length of `x\[mask\]`"),
    (lambda x: x[[0.5, 1]], "cannot be indexed"),
    (lambda x: x[::0], "cannot be indexed"),
    (lambda x: x[1.5:], "cannot be indexed"),
    (lambda x: x[3], "index 3 is outside an axis of size 3"),
    (lambda x: x[0, 0, 0], "too many indices"),
    (lambda x: len(x[0, 0, ...]), "no axes"),
    (lambda x: x.reshape(5, -1), r"\(3, 4\) cannot be reshaped to \(5, -1\)"),
    (lambda x: x.reshape(-1, -1), "cannot be reshaped"),
    (lambda x: x.reshape(2.0, 6), "not an integer"),
    (lambda x: x.transpose(0, 0), "one axis twice"),
    (lambda x: x.transpose(0), "not all 2"),
    (lambda x: x.squeeze(0), "cannot be squeezed"),
    (lambda x: x.sum(axis=2), "no axis 2"),
    (lambda x: x + x.T, r"\(3, 4\).*\(4, 3\).*do not broadcast"),
    (lambda x: x & 1, "`bitwise_and` is not defined for f32 and int"),
    (lambda x: x.astype(np.uint8) + 256, "256 does not fit u8"),
    (lambda x: x + "one", "type str"),
    (lambda x: x + "1j", "type str"),
    (lambda x: x.astype(np.str_), "str"),
    (lambda x: (x, object()), "a result of <lambda>.*object"),
    (lambda x: ops.relu(x, out=x.astype(lw.f16)), "has dtype f16"),
    (lambda x: lw.exp(x, x), "call of `lw.exp` is wrong"),
    (lambda x: x + lw.global_id(), "global_id"),
]


@pytest.mark.parametrize(("function", "message"), REFUSED, ids=[str(k) for k in range(len(REFUSED))])
def test_refusals_inside_the_function(function, message):
    with pytest.raises(lw.Error, match=message) as caught:
        lw.fuse(function)(whole(3, 4))
    assert "Fix:" in str(caught.value)


def test_a_missing_attribute_is_still_an_attribute_error():
    assert lw.fuse(lambda x: x + hasattr(x, "is_cuda"))(np.zeros(1)) == 0


@lw.elementwise
def numbered(x):
    return x + lw.global_id()


@lw.elementwise
def pooled(x):
    return lw.subgroup_sum(x)


@pytest.mark.parametrize("function", [numbered, pooled])
def test_an_elementwise_function_has_no_position_or_workgroup(function):
    with pytest.raises(lw.CompileError, match="has no position in a grid"):
        lw.fuse(lambda x: function(x) + 1)(whole(3))


def test_a_traced_value_for_a_compile_time_parameter():
    @lw.fuse
    def inner(x, p: lw.comptime):
        return x * p

    with pytest.raises(lw.ArgumentError, match="`p` is a compile-time argument, but it was given a traced value"):
        lw.fuse(lambda x, p: inner(x, p))(whole(3), 0.5)


def test_leaked_tracers():
    unwatched = queue.SimpleQueue()
    lw.fuse(lambda x: unwatched.put(x) or x)(whole(3))
    leaked = [unwatched.get()]
    for use in (lambda x: x + 1, lambda x: x[1:], ops.relu, lw.exp, lw.fuse(lambda x: x)):
        with pytest.raises(lw.ArgumentError, match="after its function had returned"):
            use(leaked[0])
    for function in (lambda x: x + leaked[0], lambda x: leaked[0] + x, lambda x: leaked[0]):
        with pytest.raises(lw.ArgumentError, match=r"two different calls|after its function"):
            lw.fuse(function)(whole(3))


def test_the_users_own_exception_passes_through_and_spoils_nothing():
    @lw.fuse
    def function(x, k):
        return x * (6 // k)

    with pytest.raises(ZeroDivisionError):
        function(whole(3), 0)
    assert function(np.ones(1), 2) == 3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lw.fuse("fast"), "not a Python function"),
        (lambda: lw.fuse(math="quick"), "quick"),
        (lambda: lw.fuse(lambda x, out=None: x), "cannot have the parameter `out=None`"),
        (lambda: lw.fuse(lambda x, out: x)(1.0, out=np.ones(())), "Pass `out` by position"),
        (lambda: lw.fuse(lambda **named: 0), r"cannot have the parameter `\*\*named`"),
        (lambda: lw.fuse(lambda x: x)(), "missing a required argument"),
        (lambda: lw.fuse(lambda x: x)({1, 2}), "not hashable"),
        (lambda: lw.fuse(lambda x: x)([[1], [2, 3]]), "makes no array"),
        (lambda: lw.fuse(lambda x: x)(np.ones(2, object)), "object"),
        (lambda: lw.fuse(lambda x: x)(np.ones(2), backend="tpu"), "tpu"),
    ],
)
def test_refusals_of_definitions_and_calls(call, message):
    with pytest.raises(lw.Error, match=message):
        call()
