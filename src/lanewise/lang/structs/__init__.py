"""Named tuples and dataclasses in kernels. A struct is its fields, so the IR has no trace of one."""
