import copy
import pickle

import numpy as np
import pytest

import lanewise as lw
from lanewise import ops


@lw.elementwise
def sum_and_difference(x, y):
    return x + y, x - y


@lw.kernel
def fill(out):
    out[lw.global_id()] = 1


def test_byte_swapped_outs_that_share_memory_are_refused():
    x, out = np.ones(4), np.zeros(8, np.dtype(float).newbyteorder())
    for second in (out[2:6], out[2:6].view(float)):
        with pytest.raises(lw.ArgumentError, match="share memory"):
            sum_and_difference(x, x, out=(out[:4], second))
    assert not out.any()
    sum_and_difference(3 * x, x, out=(out[::2], out[1::2]))
    assert out.tolist() == [4, 2] * 4


def test_an_array_made_from_byte_swapped_data_is_a_read_only_copy():
    x = lw.asarray(np.array([-1, 2], np.dtype(float).newbyteorder()), backend="cpu")
    with pytest.raises(lw.ArgumentError, match="read-only"):
        ops.relu(x, out=x)
    assert ops.relu(x, out=x.copy()).tolist() == [0, 2]


@pytest.mark.parametrize(("extent", "error"), [(2**29, lw.BackendError), (2**40, lw.ArgumentError)])
def test_a_result_too_large_for_memory_is_refused(extent, error):
    column = np.broadcast_to(np.float32(1), (extent, 1))
    with pytest.raises(error, match="broadcast"):
        ops.residual_add(column, column.T)
    for make in (lw.empty, lw.zeros):
        with pytest.raises(error, match="cannot be made"):
            make((extent, extent), lw.f32, backend="cpu")


def test_tensors_without_readable_memory_are_refused():
    torch = pytest.importorskip("torch")
    with pytest.raises(lw.ArgumentError, match="vmap"):
        torch.vmap(ops.crc32)(torch.ones(2, 3, dtype=torch.uint8))
    with pytest.raises(lw.ArgumentError, match="stack"):
        ops.relu([torch.ones(2, requires_grad=True)])


@pytest.mark.parametrize("value", [None, (1.0, 2.0), lw.f32, sum_and_difference])
def test_an_op_refuses_what_is_no_array_or_number(value):
    with pytest.raises(lw.ArgumentError):
        ops.relu(value)


def test_functions_that_have_run_are_copied_and_pickled_by_name():
    fill(np.zeros(1), grid=1)
    ops.relu(np.zeros(1))
    for function in (fill, ops.relu):
        assert copy.deepcopy(function) is function
    assert pickle.loads(pickle.dumps(ops.relu)) is ops.relu
