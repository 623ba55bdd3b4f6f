"""The inexact operations, written in the kernel language.

The accurate functions use exact operations only, so they give the same bits on every backend. (`sigmoid`
calls `lw.exp`, which is a backend's own unless the mode is "portable".) They are also the CPU's vector code,
so they choose with `lw.select` and read no tables; the one branch is for huge angles. The f32 forms use no
64-bit type.
"""
