# Written by `python -m tools.regenerate`.
# mypy: disable-error-code="override, overload-overlap"
# ruff: noqa
# fmt: off

from opdef.api import signatures

__all__ = [
    "cumsum",
    "cumprod",
    "cummax",
    "cummin",
    "logcumsumexp",
    "linear_recurrence",
    "add",
    "subtract",
    "multiply",
    "divide",
    "floor_divide",
    "remainder",
    "fmod",
    "power",
    "maximum",
    "minimum",
    "copysign",
    "logaddexp",
    "arctan2",
    "negative",
    "positive",
    "stop_gradient",
    "abs",
    "square",
    "reciprocal",
    "equal",
    "not_equal",
    "less",
    "less_equal",
    "greater",
    "greater_equal",
    "isnan",
    "isinf",
    "isfinite",
    "bitwise_and",
    "bitwise_or",
    "bitwise_xor",
    "bitwise_not",
    "left_shift",
    "right_shift",
    "logical_and",
    "logical_or",
    "logical_xor",
    "logical_not",
    "sqrt",
    "exp",
    "expm1",
    "log",
    "log1p",
    "log2",
    "log10",
    "erf",
    "lgamma",
    "rsqrt",
    "sigmoid",
    "softplus",
    "silu",
    "sin",
    "cos",
    "tan",
    "arcsin",
    "arccos",
    "arctan",
    "sinh",
    "cosh",
    "tanh",
    "arcsinh",
    "arccosh",
    "arctanh",
    "floor",
    "ceil",
    "trunc",
    "rint",
    "sign",
    "cast",
    "where",
    "clip",
    "real",
    "imag",
    "conj",
    "angle",
    "sum",
    "prod",
    "mean",
    "max",
    "min",
    "variance",
    "std",
    "any",
    "all",
    "logsumexp",
    "argmax",
    "argmin",
    "softmax",
    "log_softmax",
    "matmul",
    "einsum",
    "conv",
    "getitem",
    "reshape",
    "broadcast_to",
    "transpose",
    "moveaxis",
    "roll",
    "pad",
    "flip",
    "squeeze",
    "expand_dims",
    "concatenate",
    "stack",
    "split",
    "shape_of",
    "arange_like",
    "zeros_like",
    "ones_like",
    "take",
    "take_along_axis",
    "argsort",
    "sort",
    "require",
    "nonzero",
    "unique",
    "scatter",
    "bincount",
    "searchsorted",
    "topk",
    "diff",
]

cumsum: signatures.LikeCumsum
"""The running sum. Floats carry float64, and bool gives int64.

A result that does not fit a narrower integer dtype raises `RangeError`. With `dtype` it wraps."""

cumprod: signatures.LikeCumsum
"""The running product. Floats carry float64, and bool gives int64.

A result that does not fit a narrower integer dtype raises `RangeError`. With `dtype` it wraps."""

cummax: signatures.LikeCumsum
"""The running maximum. After a NaN it stays NaN."""

cummin: signatures.LikeCumsum
"""The running minimum. After a NaN it stays NaN."""

logcumsumexp: signatures.LikeCumsum
"""log(cumsum(exp(data))), without overflow."""

linear_recurrence: signatures.LikeLinearRecurrence
"""h[t] = a[t] * h[t-1] + b[t], from `initial` or from zero.

`a` and `b` broadcast together, and `initial` to their shape without the axis."""

add: signatures.LikeAdd
"""a + b. Integers wrap."""

subtract: signatures.LikeAdd
"""a - b. Integers wrap."""

multiply: signatures.LikeAdd
"""a * b. Integers wrap."""

divide: signatures.LikeAdd
"""a / b. Integers give float64."""

floor_divide: signatures.LikeAdd
"""a // b, rounded down. An integer over zero gives 0."""

remainder: signatures.LikeAdd
"""a % b, with the sign of b. An integer modulo zero gives 0."""

fmod: signatures.LikeAdd
"""The remainder with the sign of a. An integer modulo zero gives 0."""

power: signatures.LikeAdd
"""a ** b. A negative integer exponent truncates toward zero."""

maximum: signatures.LikeAdd
"""The greater operand, or NaN if either is."""

minimum: signatures.LikeAdd
"""The lesser operand, or NaN if either is."""

copysign: signatures.LikeAdd
"""The magnitude of a with the sign of b."""

logaddexp: signatures.LikeAdd
"""log(exp(a) + exp(b)), without overflow."""

arctan2: signatures.LikeAdd
"""The angle of the point (b, a), from -pi to pi."""

negative: signatures.LikeNegative
"""-x."""

positive: signatures.LikeNegative
"""+x."""

stop_gradient: signatures.LikeNegative
"""x, as a constant through which no gradient flows."""

abs: signatures.LikeNegative
"""The magnitude. The least value of a signed integer wraps to itself."""

square: signatures.LikeNegative
"""x * x."""

reciprocal: signatures.LikeNegative
"""1 / x, in the dtype of x."""

equal: signatures.LikeAdd
"""a == b."""

not_equal: signatures.LikeAdd
"""a != b."""

less: signatures.LikeAdd
"""a < b."""

less_equal: signatures.LikeAdd
"""a <= b."""

greater: signatures.LikeAdd
"""a > b."""

greater_equal: signatures.LikeAdd
"""a >= b."""

isnan: signatures.LikeNegative
"""Whether x is NaN."""

isinf: signatures.LikeNegative
"""Whether x is an infinity."""

isfinite: signatures.LikeNegative
"""Whether x is neither NaN nor an infinity."""

bitwise_and: signatures.LikeAdd
"""a & b."""

bitwise_or: signatures.LikeAdd
"""a | b."""

bitwise_xor: signatures.LikeAdd
"""a ^ b."""

bitwise_not: signatures.LikeNegative
"""~x."""

left_shift: signatures.LikeAdd
"""a << b. A count outside the width gives 0."""

right_shift: signatures.LikeAdd
"""a >> b. A count outside the width gives 0, or -1."""

logical_and: signatures.LikeAdd
"""Whether both are nonzero."""

logical_or: signatures.LikeAdd
"""Whether either is nonzero."""

logical_xor: signatures.LikeAdd
"""Whether exactly one is nonzero."""

logical_not: signatures.LikeNegative
"""Whether x is zero."""

sqrt: signatures.LikeNegative
"""The square root."""

exp: signatures.LikeNegative
"""e ** x."""

expm1: signatures.LikeNegative
"""exp(x) - 1, accurate near zero."""

log: signatures.LikeNegative
"""The natural logarithm."""

log1p: signatures.LikeNegative
"""log(1 + x), accurate near zero."""

log2: signatures.LikeNegative
"""The logarithm to base 2."""

log10: signatures.LikeNegative
"""The logarithm to base 10."""

erf: signatures.LikeNegative
"""The error function."""

lgamma: signatures.LikeNegative
"""The logarithm of the magnitude of the gamma function."""

rsqrt: signatures.LikeNegative
"""1 / sqrt(x)."""

sigmoid: signatures.LikeNegative
"""1 / (1 + exp(-x)), accurate in both tails."""

softplus: signatures.LikeNegative
"""log(1 + exp(x)), accurate in both tails."""

silu: signatures.LikeNegative
"""x * sigmoid(x)."""

sin: signatures.LikeNegative
"""The sine."""

cos: signatures.LikeNegative
"""The cosine."""

tan: signatures.LikeNegative
"""The tangent."""

arcsin: signatures.LikeNegative
"""The inverse sine."""

arccos: signatures.LikeNegative
"""The inverse cosine."""

arctan: signatures.LikeNegative
"""The inverse tangent."""

sinh: signatures.LikeNegative
"""The hyperbolic sine."""

cosh: signatures.LikeNegative
"""The hyperbolic cosine."""

tanh: signatures.LikeNegative
"""The hyperbolic tangent."""

arcsinh: signatures.LikeNegative
"""The inverse hyperbolic sine."""

arccosh: signatures.LikeNegative
"""The inverse hyperbolic cosine."""

arctanh: signatures.LikeNegative
"""The inverse hyperbolic tangent."""

floor: signatures.LikeNegative
"""x rounded down."""

ceil: signatures.LikeNegative
"""x rounded up."""

trunc: signatures.LikeNegative
"""x rounded toward zero."""

rint: signatures.LikeNegative
"""x rounded to the nearest integer, ties to even."""

sign: signatures.LikeSign
"""-1, 0 or 1 in the dtype of x, bool included. Both zeros give 0, and so does NaN."""

cast: signatures.LikeCast
"""x in another dtype. Integers wrap; float to integer saturates, and NaN gives 0."""

where: signatures.LikeWhere
"""a where the condition is nonzero, and b elsewhere."""

clip: signatures.LikeClip
"""x kept between the bounds that are given. If they cross, `max` wins."""

real: signatures.LikeNegative
"""The real part."""

imag: signatures.LikeNegative
"""The imaginary part."""

conj: signatures.LikeNegative
"""The complex conjugate."""

angle: signatures.LikeNegative
"""The angle from the positive real axis, from -pi to pi."""

sum: signatures.LikeSum
"""The sum. Integers and bools are summed in 64 bits, and floats carry float64."""

prod: signatures.LikeSum
"""The product, with the dtypes of `sum`."""

mean: signatures.LikeSum
"""The mean, worked out in float64. Integers give float64, and an empty axis or group NaN."""

max: signatures.LikeMax
"""The greatest element, or NaN if there is one.

An empty axis is an error, and an empty group gets the dtype's lowest value."""

min: signatures.LikeMax
"""The least element, or NaN if there is one.

An empty axis is an error, and an empty group gets the dtype's highest value."""

variance: signatures.LikeVariance
"""The mean squared deviation, over a count less `ddof`, as NumPy's `var`.

It is worked out in float64 by merging (count, mean, squares), so a large mean costs no digits."""

std: signatures.LikeVariance
"""The standard deviation: the square root of `variance`."""

any: signatures.LikeAny
"""Whether some element is nonzero. NaN counts, and an empty axis gives False."""

all: signatures.LikeAny
"""Whether every element is nonzero. NaN counts, and an empty axis gives True."""

logsumexp: signatures.LikeAny
"""log(sum(exp(x))), without overflow. Integers give float64.

Where every element is -inf, or there is none, it is -inf and its gradient is 0."""

argmax: signatures.LikeArgmax
"""The int64 position of the first greatest element, or of the first NaN."""

argmin: signatures.LikeArgmax
"""The int64 position of the first least element, or of the first NaN."""

softmax: signatures.LikeSoftmax
"""exp(x) / sum(exp(x)) along an axis, without overflow."""

log_softmax: signatures.LikeSoftmax
"""log(softmax(x)), accurate where the probability is tiny or nearly one."""

matmul: signatures.LikeAdd
"""The matrix product, batched as in NumPy. On `llvm` it fuses, and elsewhere a library runs."""

einsum: signatures.LikeEinsum
"""NumPy's `einsum(subscripts, *operands)`, as products of pairs in a cheap order."""

conv: signatures.LikeConv
"""ONNX's Conv without the bias, over 1 to 3 spatial axes. The filters are not flipped.

x is (batch, channels, *lengths), and w is (filters, channels // groups, *window)."""

getitem: signatures.LikeGetitem
"""x[key], as in NumPy: ints, slices, None, ... and integer tensors. `x[...]` calls this."""

reshape: signatures.LikeReshape
"""The elements of x, row-major, in another shape. One size may be -1."""

broadcast_to: signatures.LikeReshape
"""x, repeated along new leading axes and along axes of length one."""

transpose: signatures.LikeTranspose
"""x with its axes in another order."""

moveaxis: signatures.LikeMoveaxis
"""x with some axes moved, and the others in their order."""

roll: signatures.LikeRoll
"""x with its elements moved on. Those that leave one end come in at the other."""

pad: signatures.LikePad
"""x with a border round it."""

flip: signatures.LikeFlip
"""x reversed along some axes."""

squeeze: signatures.LikeFlip
"""x without some axes of length one, or without all of them."""

expand_dims: signatures.LikeExpandDims
"""x with new axes of length one."""

concatenate: signatures.LikeConcatenate
"""The tensors end to end, in their common dtype."""

stack: signatures.LikeStack
"""Tensors of one shape along a new axis, in their common dtype."""

split: signatures.LikeSplit
"""x cut along an axis, as a tuple."""

shape_of: signatures.LikeNegative
"""The shape of x as an int64 vector, with sizes that depend on data. It reads no element."""

arange_like: signatures.LikeArangeLike
"""`numpy.arange(x.shape[axis])`, in int64. It reads no element."""

zeros_like: signatures.LikeZerosLike
"""Zeros in the shape of x. It reads no element."""

ones_like: signatures.LikeZerosLike
"""Ones in the shape of x. It reads no element."""

take: signatures.LikeTake
"""The slices of x at `indices`. Negative ones count from the end; others out of range raise."""

take_along_axis: signatures.LikeTakeAlongAxis
"""For each 1-D slice of x, its elements at that slice's own `indices`."""

argsort: signatures.LikeArgsort
"""The int64 positions that sort x. Stable, with NaN last. NumPy or CuPy computes them."""

sort: signatures.LikeArgsort
"""x in ascending order. Stable, with NaN last."""

require: signatures.LikeRequire
"""x, if all of `condition` is nonzero. If not, reading the result raises `BoundsError`."""

nonzero: signatures.LikeNonzero
"""The int64 positions of the nonzero elements, row-major, in shape (count, ndim).

NaN counts, and -0.0 does not."""

unique: signatures.LikeUnique
"""(values, first indices, inverse[, counts]) of the flattened x. NaNs merge."""

scatter: signatures.LikeScatter
"""x with `updates` put at `indices`, in order: the inverse of `take_along_axis`.

`indices` have the rank of x and broadcast to its other axes, and `updates` broadcast to them. A
negative index counts from the end. One that is out of range raises, before anything is written.
Integer `updates` need a dtype that fits in the dtype of x."""

bincount: signatures.LikeBincount
"""How often each integer from 0 up occurs in the 1-D x, or the float64 sum of its `weights`.

The length depends on the data. For a fixed one, `sum` takes `by` and `num_groups`."""

searchsorted: signatures.LikeSearchsorted
"""The int64 positions at which `v` would keep the ascending `a` in order. NaN is greatest.

If `a` has several rows, along its last axis, those of `v` broadcast against them."""

topk: signatures.LikeTopk
"""(values, int64 indices) of the k greatest or least elements, in that order.

Of equal ones the earlier comes first, and NaN is greatest."""

diff: signatures.LikeDiff
"""The differences of neighbours, as in NumPy. Bools give `!=`.

`prepend` and `append` first go at the ends of the axis. A number there has a length of one."""
