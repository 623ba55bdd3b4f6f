"""The kernel language: Python source to IR.

The compiler runs a function's syntax tree. What is known at compile time is worked out as Python would, and the
rest becomes instructions. Kernel code inside the package imports this module as `lw`.
"""

from lanewise.ir import SUBGROUP_SIZE
from lanewise.ir.types import bf16, f16, f32, f64, i8, i16, i32, i64, index, u8, u16, u32, u64
from lanewise.ir.types import bool_ as bool
from lanewise.lang.compiler import inline
from lanewise.lang.function import Func, comptime, func
from lanewise.lang.intrinsics.collectives import barrier, combination, group_broadcast, subgroup_shuffle, vote
from lanewise.lang.intrinsics.compile_time import result_type, unroll
from lanewise.lang.intrinsics.memory import atomic, atomic_cas, load, local, shared, store
from lanewise.lang.intrinsics.position import (
    global_id,
    group_count,
    group_id,
    lane_id,
    local_id,
    workgroup_size,
)
from lanewise.lang.intrinsics.scalar import bitcast, cast, operation
from lanewise.lang.intrinsics.vectors import dot, splat, vector
from lanewise.lang.values import Value

sqrt = operation("sqrt", "The square root, correctly rounded.")
rsqrt = operation("rsqrt", "1 / sqrt(x).")
exp = operation("exp", "e to the power x.")
exp2 = operation("exp2", "2 to the power x.")
expm1 = operation("expm1", "exp(x) - 1, accurate near 0.")
log = operation("log", "The natural logarithm.")
log2 = operation("log2", "The logarithm to base 2.")
log1p = operation("log1p", "log(1 + x), accurate near 0.")
sin = operation("sin", "The sine of an angle in radians.")
cos = operation("cos", "The cosine of an angle in radians.")
tan = operation("tan", "The tangent of an angle in radians.")
asin = operation("asin", "The inverse sine, in radians.")
acos = operation("acos", "The inverse cosine, in radians.")
atan = operation("atan", "The inverse tangent, in radians.")
atan2 = operation("atan2", "The angle of a point, in radians: `lw.atan2(vertical, horizontal)`.")
sinh = operation("sinh", "The hyperbolic sine.")
cosh = operation("cosh", "The hyperbolic cosine.")
tanh = operation("tanh", "The hyperbolic tangent.")
erf = operation("erf", "The error function.")
erfc = operation("erfc", "1 - erf(x), accurate for large x.")
sigmoid = operation("sigmoid", "1 / (1 + exp(-x)).")
pow = operation("pow", "x ** y. An integer exponent makes it `powi`.")
powi = operation("powi", "x to an integer power, by repeated squaring.")
floor = operation("floor", "Round down, keeping the type.")
ceil = operation("ceil", "Round up, keeping the type.")
round = operation("round", "Round to the nearest whole number, ties to even, keeping the type.")
trunc = operation("trunc", "Round toward zero, keeping the type.")
sign = operation("sign", "-1, 0 or 1. NaN gives NaN.")
copysign = operation("copysign", "The magnitude of x with the sign of y.")
fma = operation("fma", "x * y + z, rounded once.")
select = operation("select", "y if x is true, else z. Both are computed.")
minimum = operation("minimum", "The lesser. NaN propagates, and -0 is less than +0.")
maximum = operation("maximum", "The greater. NaN propagates, and +0 is greater than -0.")
clamp = operation("clamp", "minimum(maximum(x, y), z).")
isnan = operation("isnan", "Whether x is NaN.")
isinf = operation("isinf", "Whether x is infinite.")
isfinite = operation("isfinite", "Whether x is neither infinite nor NaN.")
popcount = operation("popcount", "The number of bits that are set.")
clz = operation("clz", "The number of leading zero bits. For 0 it is the width.")
ctz = operation("ctz", "The number of trailing zero bits. For 0 it is the width.")
reverse_bits = operation("reverse_bits", "The bits in the opposite order.")
rotl = operation("rotl", "Rotate x left by y bits, modulo the width.")
rotr = operation("rotr", "Rotate x right by y bits, modulo the width.")
mul_high = operation("mul_high", "The upper half of the double-width product.")

approx_div = operation("approx_div")
approx_exp2 = operation("approx_exp2")
approx_log2 = operation("approx_log2")
approx_rcp = operation("approx_rcp")
approx_rsqrt = operation("approx_rsqrt")
approx_tanh = operation("approx_tanh")
quot = operation("quot")
rem = operation("rem")

atomic_add = atomic("atomic_add", "add to an element")
atomic_min = atomic("atomic_min", "keep the lesser of an element and a value")
atomic_max = atomic("atomic_max", "keep the greater of an element and a value")
atomic_and = atomic("atomic_and", "`&` a value into an element")
atomic_or = atomic("atomic_or", "`|` a value into an element")
atomic_xor = atomic("atomic_xor", "`^` a value into an element")
atomic_exchange = atomic("atomic_exchange", "replace an element")

subgroup_sum = combination("subgroup_sum", "The sum over the subgroup's 32 lanes.")
subgroup_min = combination("subgroup_min", "The least value in the subgroup.")
subgroup_max = combination("subgroup_max", "The greatest value in the subgroup.")
subgroup_scan = combination("subgroup_scan", "The sum over this lane and the ones before it.")
subgroup_any = vote("subgroup_any", "Whether the value is true in any lane of the subgroup.")
subgroup_all = vote("subgroup_all", "Whether the value is true in every lane of the subgroup.")
subgroup_ballot = vote("subgroup_ballot", "A u32 whose bit k is the truth of the value in lane k.")
group_sum = combination("group_sum", "The sum over the workgroup.")
group_min = combination("group_min", "The least value in the workgroup.")
group_max = combination("group_max", "The greatest value in the workgroup.")
group_scan = combination("group_scan", "The sum over this invocation and the ones before it in the workgroup.")

__all__ = [
    "SUBGROUP_SIZE",
    "Func",
    "Value",
    "acos",
    "approx_div",
    "approx_exp2",
    "approx_log2",
    "approx_rcp",
    "approx_rsqrt",
    "approx_tanh",
    "asin",
    "atan",
    "atan2",
    "atomic_add",
    "atomic_and",
    "atomic_cas",
    "atomic_exchange",
    "atomic_max",
    "atomic_min",
    "atomic_or",
    "atomic_xor",
    "barrier",
    "bf16",
    "bitcast",
    "bool",
    "cast",
    "ceil",
    "clamp",
    "clz",
    "comptime",
    "copysign",
    "cos",
    "cosh",
    "ctz",
    "dot",
    "erf",
    "erfc",
    "exp",
    "exp2",
    "expm1",
    "f16",
    "f32",
    "f64",
    "floor",
    "fma",
    "func",
    "global_id",
    "group_broadcast",
    "group_count",
    "group_id",
    "group_max",
    "group_min",
    "group_scan",
    "group_sum",
    "i8",
    "i16",
    "i32",
    "i64",
    "index",
    "inline",
    "isfinite",
    "isinf",
    "isnan",
    "lane_id",
    "load",
    "local",
    "local_id",
    "log",
    "log1p",
    "log2",
    "maximum",
    "minimum",
    "mul_high",
    "popcount",
    "pow",
    "powi",
    "quot",
    "rem",
    "result_type",
    "reverse_bits",
    "rotl",
    "rotr",
    "round",
    "rsqrt",
    "select",
    "shared",
    "sigmoid",
    "sign",
    "sin",
    "sinh",
    "splat",
    "sqrt",
    "store",
    "subgroup_all",
    "subgroup_any",
    "subgroup_ballot",
    "subgroup_max",
    "subgroup_min",
    "subgroup_scan",
    "subgroup_shuffle",
    "subgroup_sum",
    "tan",
    "tanh",
    "trunc",
    "u8",
    "u16",
    "u32",
    "u64",
    "unroll",
    "vector",
    "workgroup_size",
]
