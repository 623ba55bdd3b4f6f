"""The gradient of a kernel, as another kernel: its adjoint.

The adjoint runs on the same grid, and takes the arrays as they were before the launch. Each invocation computes again
what it needs of its own work, and goes through that backwards. An array's gradient is an array that it changes in
place, from the gradient after the launch to the one before it.

    structure     one buffer for each array, and loops without jumps
    activity      what a gradient flows through, and what is refused
    accesses      which loads may see the launch's own writes, and which elements have one writer
    forwarding    those loads, answered from variables
    tapes         the rest of them, answered from a tape that another kernel records
    hoisting      fewer loads of what is only read, and so fewer atomics
    products      elements that several invocations multiply
    sweep         the backward pass over a block, with `replay`, `loops`, `memory` and `collectives`
    interface     the parameters that a finished program is left with
    adjoints      all of that in order
"""

from lanewise.autodiff.reverse.accesses import Sizes, owned_arrays
from lanewise.autodiff.reverse.adjoints import Adjoint, adjoint
from lanewise.autodiff.reverse.interface import Finished, Role
from lanewise.autodiff.reverse.memory import Request, Sum
from lanewise.autodiff.reverse.structure import Primal, prepared

__all__ = ["Adjoint", "Finished", "Primal", "Request", "Role", "Sizes", "Sum", "adjoint", "owned_arrays", "prepared"]
