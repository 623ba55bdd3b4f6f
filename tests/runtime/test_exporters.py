"""Arrays that offer DLPack and nothing else. The capsules are laid out here by hand, from dlpack.h."""

import ctypes
import gc
import struct

import numpy as np
import pytest

import lanewise as lw
from lanewise import ops

CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, CALLBACK)(
    ("PyCapsule_New", ctypes.pythonapi)
)
is_named = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_char_p)(("PyCapsule_IsValid", ctypes.pythonapi))
PRODUCERS = []
"""A capsule points into its producer, and a traceback may keep a capsule for long."""


class Producer:
    def __init__(self, memory, shape, *, strides=None, offset=0, kind=(2, 32, 1), major=1, flags=0, device=1):
        self.memory, self.device, self.is_legacy = memory, device, major is None
        self.sizes = np.array([*shape, *(strides or ())], np.int64)
        at = self.sizes.ctypes.data
        fields = memory.ctypes.data, device, 0, len(shape), *kind, at, at + 8 * len(shape) if strides else 0, offset
        tensor = struct.pack("PiiiBBHPPQ", *fields)
        self.exported = self.deleted = 0
        self.name = b"dltensor" if self.is_legacy else b"dltensor_versioned"
        self.deleter = CALLBACK(lambda _: setattr(self, "deleted", self.deleted + 1))
        self.destructor = CALLBACK(lambda capsule: self.deleter(None) if is_named(capsule, self.name) else None)
        manager = struct.pack("PP", 0, ctypes.cast(self.deleter, ctypes.c_void_p).value)
        if self.is_legacy:
            self.managed = ctypes.create_string_buffer(tensor + manager)
        else:
            header = struct.pack("II", major, 0) + manager + struct.pack("Q", flags)
            self.managed = ctypes.create_string_buffer(header + tensor)
        PRODUCERS.append(self)

    def __dlpack_device__(self):
        return self.device, 0

    def __dlpack__(self, **options):
        if self.is_legacy and options:
            raise TypeError
        self.exported += 1
        return new_capsule(ctypes.addressof(self.managed), self.name, self.destructor)


@pytest.mark.parametrize("major", [None, 1])
def test_offsets_and_strides_are_read_and_each_capsule_is_deleted_once(backend, major):
    memory, out = np.arange(-4, 8, dtype=np.float32), np.zeros((3, 2), np.float32)
    x = Producer(memory, (2, 3), offset=8, major=major)
    target = Producer(out, (2, 3), strides=(1, 2))
    assert ops.relu(x, backend=backend).tolist() == [[0, 0, 0], [1, 2, 3]]
    assert ops.relu(x, out=target, backend=backend) is target and out.T.tolist() == [[0, 0, 0], [1, 2, 3]]
    gc.collect()
    assert (x.deleted, target.deleted) == (x.exported, target.exported) and x.exported >= 2


def test_an_adopted_capsule_lasts_as_long_as_its_views():
    x = Producer(np.float32([1, 2, 3]), (3,))
    tail = lw.asarray(x, backend="cpu")[1:].numpy()
    assert x.deleted == 0 and np.shares_memory(tail, x.memory)
    del tail
    assert x.deleted == 1


def test_bf16_no_axes_and_unaligned_memory():
    result = ops.relu(Producer(np.uint16([0x3FC0, 0xBF80]), (2,), kind=(4, 16, 1)))
    assert result.dtype == lw.bf16.numpy and result.tolist() == [1.5, 0]
    assert ops.relu(Producer(np.float32([2]), ())).tolist() == 2
    assert ops.relu(Producer(np.frombuffer(b"\0" + struct.pack("f", 3), np.uint8), (1,), offset=1)).tolist() == [3]


@pytest.mark.parametrize(("op", "due"), [(ops.relu, [0, 3]), (ops.cumsum, [-1, 2])])
def test_a_result_reaches_an_unaligned_exporter(op, due):
    memory = np.zeros(9, np.uint8)
    op(np.float32([-1, 3]), out=Producer(memory, (2,), offset=1))
    assert memory[1:].view(np.float32).tolist() == due


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"flags": 1}, "read-only"),
        ({"flags": 2}, "read-only"),
        ({"major": None}, "read-only"),
        ({"major": 2}, "DLPack 2.0"),
        ({"device": 8}, "type 8"),
        ({"kind": (5, 64, 1)}, "dtype"),
        ({"kind": (2, 32, 4)}, "dtype"),
    ],
)
def test_what_cannot_be_written_is_refused(options, message):
    out = Producer(np.zeros(8, np.float32), (2,), **options)
    with pytest.raises(lw.ArgumentError, match=message):
        ops.relu(np.ones(2, np.float32), out=out)
    assert not out.memory.any()
