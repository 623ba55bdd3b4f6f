"""Complex numbers, as pairs of floats. The IR, the passes and the backends see only the floats.

The functions are written in the kernel language, and have the branch cuts and special values of NumPy, which are C99's.
They are differentiated as they are written. So each arm of a choice is right around every finite point that takes it,
and none takes the `abs` of a part, whose slope at 0 is 0.
"""
