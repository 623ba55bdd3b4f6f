"""The types as users import them.

Each is a value, as in `lw.f32(x)`, and an annotation, as in `a: lw.f32`. Type checkers allow both only of a name whose
type they do not know, so these names hide theirs. The package's own code uses those of `ir/types.py`.
"""

from typing import Any

from lanewise.ir import types

_types: Any = types

bool = _types.bool_
"""True or false, stored in a byte. Arithmetic on it is done in i32.

>>> lw.cast(np.array([0, 7]), lw.bool)
array([False,  True])
"""

i8 = _types.i8
"""A signed 8-bit integer. Arithmetic on it is done in i32.

>>> lw.i8.min, lw.i8.max
(-128, 127)
"""

i16 = _types.i16
"""A signed 16-bit integer. Arithmetic on it is done in i32.

>>> lw.i16.min, lw.i16.max
(-32768, 32767)
"""

i32 = _types.i32
"""A signed 32-bit integer. Overflow wraps.

>>> (lw.i32.min, lw.i32.max) == (-(2**31), 2**31 - 1)
True
"""

i64 = _types.i64
"""A signed 64-bit integer. Overflow wraps.

>>> (lw.i64.min, lw.i64.max) == (-(2**63), 2**63 - 1)
True
"""

u8 = _types.u8
"""An unsigned 8-bit integer. Arithmetic on it is done in i32.

>>> lw.u8.min, lw.u8.max
(0, 255)
"""

u16 = _types.u16
"""An unsigned 16-bit integer. Arithmetic on it is done in i32.

>>> lw.u16.min, lw.u16.max
(0, 65535)
"""

u32 = _types.u32
"""An unsigned 32-bit integer. Overflow wraps.

>>> (lw.u32.min, lw.u32.max) == (0, 2**32 - 1)
True
"""

u64 = _types.u64
"""An unsigned 64-bit integer. Overflow wraps.

>>> (lw.u64.min, lw.u64.max) == (0, 2**64 - 1)
True
"""

f8e4m3 = _types.f8e4m3
"""An 8-bit float with 4 significant bits and no infinity: a cast saturates at 448. Arithmetic on it is done in f32.

>>> float(lw.f8e4m3(17)), float(lw.f8e4m3(1000))
(16.0, 448.0)
"""

f8e5m2 = _types.f8e5m2
"""An 8-bit float with 3 significant bits. Its greatest finite value is 57344. Arithmetic on it is done in f32.

>>> float(lw.f8e5m2(9)), float(lw.f8e5m2(100000))
(8.0, inf)
"""

f16 = _types.f16
"""IEEE half precision, with 11 significant bits. Arithmetic on it is done in f32.

>>> float(lw.f16(2049))
2048.0
"""

bf16 = _types.bf16
"""bfloat16, with 8 significant bits and the range of f32. Arithmetic on it is done in f32.

>>> float(lw.bf16(257))
256.0
"""

f32 = _types.f32
"""IEEE single precision, with 24 significant bits.

>>> @lw.elementwise
... def scaled(x, gain: lw.f32):
...     return lw.f32(x) * gain
>>> scaled(np.array([1, 3]), 0.5)
array([0.5, 1.5], dtype=float32)
"""

f64 = _types.f64
"""IEEE double precision, with 53 significant bits. It is slow on most GPUs.

>>> lw.cast(np.array([1, 3]), lw.f64)
array([1., 3.])
"""

c64 = _types.c64
"""A complex number whose parts are f32.

>>> lw.sqrt(np.array([-4, 2j], lw.c64))
array([0.+2.j, 1.+1.j], dtype=complex64)
"""

c128 = _types.c128
"""A complex number whose parts are f64.

>>> lw.cast(np.array([1, 3]), lw.c128)
array([1.+0.j, 3.+0.j])
"""

index = _types.index
"""The type of ids, lengths and Python `int` arguments: signed, and 64 bits wide (32 on WebGPU).

>>> lw.index.is_signed, lw.index.bits
(True, 64)
"""
