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
    "negative",
    "positive",
    "abs",
    "sign",
    "square",
    "reciprocal",
    "maximum",
    "minimum",
    "equal",
    "not_equal",
    "less",
    "less_equal",
    "greater",
    "greater_equal",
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
    "where",
    "cast",
    "sqrt",
    "exp",
    "expm1",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "erf",
    "sin",
    "cos",
    "tan",
    "arcsin",
    "arccos",
    "arctan",
    "arctan2",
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
    "copysign",
    "isnan",
    "isinf",
    "isfinite",
    "rsqrt",
    "sigmoid",
    "softplus",
    "silu",
    "lgamma",
    "stop_gradient",
    "real",
    "imag",
    "conj",
    "angle",
    "clip",
    "relu",
    "gelu",
    "log_sigmoid",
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
    "setitem",
    "broadcast_to",
    "split",
    "shape_of",
    "arange_like",
    "reshape",
    "transpose",
    "moveaxis",
    "roll",
    "pad",
    "flip",
    "squeeze",
    "expand_dims",
    "concatenate",
    "stack",
    "zeros_like",
    "ones_like",
    "take",
    "take_along_axis",
    "argsort",
    "sort",
    "require",
    "nonzero",
    "unique",
    "diff",
    "scatter",
    "bincount",
    "searchsorted",
    "topk",
    "arange",
    "eye",
    "tril",
    "triu",
    "outer",
    "repeat",
    "tile",
    "swapaxes",
    "norm",
    "solve",
    "cholesky",
    "solve_triangular",
    "random_uniform",
    "random_normal",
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
"""a // b, rounded down. An integer // 0 gives 0."""

remainder: signatures.LikeAdd
"""a % b, with the sign of b. An integer % 0 gives 0."""

fmod: signatures.LikeAdd
"""The remainder with the sign of a. An integer modulo 0 gives 0."""

power: signatures.LikeAdd
"""a ** b. A negative integer exponent truncates toward zero."""

negative: signatures.LikeNegative
"""-x."""

positive: signatures.LikeNegative
"""+x."""

abs: signatures.LikeNegative
"""The magnitude. The least value of a signed integer wraps to itself."""

sign: signatures.LikeSign
"""-1, 0 or 1 in the dtype of `x`. NaN gives 0, or NaN with `propagate_nan`."""

square: signatures.LikeNegative
"""x * x."""

reciprocal: signatures.LikeNegative
"""1 / x, in the dtype of x."""

maximum: signatures.LikeAdd
"""The greater operand, or NaN if either is. `topi.maximum` of two sizes is a size."""

minimum: signatures.LikeAdd
"""The lesser operand, or NaN if either is. `topi.minimum` of two sizes is a size."""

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

where: signatures.LikeWhere
"""`a` where `condition` holds, else `b`. A read in the branch not taken is never an error."""

cast: signatures.LikeCast
"""`x` as `dtype`. Integers wrap; float to integer saturates, and NaN gives 0.

Complex to real keeps the real part, and warns as NumPy does."""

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

logaddexp: signatures.LikeAdd
"""log(exp(a) + exp(b)), without overflow."""

erf: signatures.LikeNegative
"""The error function."""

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

arctan2: signatures.LikeAdd
"""The angle of the point (b, a), from -pi to pi."""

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

copysign: signatures.LikeAdd
"""The magnitude of a with the sign of b."""

isnan: signatures.LikeNegative
"""Whether x is NaN."""

isinf: signatures.LikeNegative
"""Whether x is an infinity."""

isfinite: signatures.LikeNegative
"""Whether x is finite."""

rsqrt: signatures.LikeNegative
"""1 / sqrt(x)."""

sigmoid: signatures.LikeNegative
"""1 / (1 + exp(-x)), accurate in both tails."""

softplus: signatures.LikeNegative
"""log(1 + exp(x)), accurate in both tails."""

silu: signatures.LikeNegative
"""x * sigmoid(x)."""

lgamma: signatures.LikeNegative
"""The logarithm of the magnitude of the gamma function."""

stop_gradient: signatures.LikeNegative
"""x, as a constant through which no gradient flows."""

real: signatures.LikeNegative
"""The real part."""

imag: signatures.LikeNegative
"""The imaginary part."""

conj: signatures.LikeNegative
"""The complex conjugate."""

angle: signatures.LikeNegative
"""The angle from the positive real axis, from -pi to pi."""

clip: signatures.LikeClip
"""`x` kept between the bounds that are given. If they cross, `max` wins."""

relu: signatures.LikeNegative
"""x where it is not negative, and else 0. The gradient at 0 is 0."""

gelu: signatures.LikeNegative
"""x times the standard normal distribution function of x."""

log_sigmoid: signatures.LikeNegative
"""log(sigmoid(x)), accurate in both tails."""

sum: signatures.LikeSum
"""The sum. Integers and bools are summed in 64 bits, and floats carry float64."""

prod: signatures.LikeSum
"""The product over `axis`. Integers and bools are multiplied in 64 bits, floats in float64."""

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
"""The matrix product, batched as in NumPy. It fuses with its neighbours."""

einsum: signatures.LikeEinsum
"""NumPy's `einsum(subscripts, *operands)`, as products of pairs in a cheap order."""

conv: signatures.LikeConv
"""ONNX's Conv without the bias, over 1 to 3 spatial axes. The filters are not flipped.

x is (batch, channels, *lengths), and w is (filters, channels // groups, *window)."""

getitem: signatures.LikeGetitem
"""x[key], as in NumPy: ints, slices, None, ... and integer tensors. `x[...]` calls this."""

setitem: signatures.LikeSetitem
"""A copy of x with `values` at x[key]. `x.at[...].set`, `.add`, `.max` and `.min` call this."""

broadcast_to: signatures.LikeBroadcastTo
"""`x`, repeated along new leading axes and along axes of length one."""

split: signatures.LikeSplit
"""x cut along an axis, as a tuple."""

shape_of: signatures.LikeNegative
"""The shape of x as an int64 vector, with sizes that depend on data. It reads no element."""

arange_like: signatures.LikeArangeLike
"""`numpy.arange(x.shape[axis])`, in int64. It reads no element."""

reshape: signatures.LikeBroadcastTo
"""The elements of `x`, row-major, in `shape`. One size may be -1."""

transpose: signatures.LikeTranspose
"""`x` with its axes in the order `axes`, or reversed."""

moveaxis: signatures.LikeMoveaxis
"""`x` with the axes `source` at the positions `destination`, and the others in their order."""

roll: signatures.LikeRoll
"""Rotate `x` by `shift` places along `axis`, or along the flattened `x`, as `numpy.roll`.

Several shifts and axes pair up, as in NumPy."""

pad: signatures.LikePad
"""`x` with a border, as in NumPy. `pad_width` is an int, (before, after), or a pair per axis.

The border holds the scalar `constant_values`, or by `mode` elements of `x`: \"edge\", \"wrap\",
\"reflect\" or \"symmetric\"."""

flip: signatures.LikeFlip
"""`x` reversed along `axis`, or along every axis."""

squeeze: signatures.LikeFlip
"""`x` without the length-one axes `axis`, or by default without all axes of length one."""

expand_dims: signatures.LikeExpandDims
"""`x` with axes of length one at the positions `axis` of the result."""

concatenate: signatures.LikeConcatenate
"""`tensors` end to end along `axis`, or flattened, in their common dtype."""

stack: signatures.LikeStack
"""`tensors`, which have one shape, along a new `axis`, in their common dtype."""

zeros_like: signatures.LikeZerosLike
"""Zeros in the shape of x. It reads no element."""

ones_like: signatures.LikeZerosLike
"""Ones in the shape of x. It reads no element."""

take: signatures.LikeTake
"""The slices of x at `indices`. Negative ones count from the end; others out of range raise."""

take_along_axis: signatures.LikeTakeAlongAxis
"""For each 1-D slice of x, its elements at that slice's own `indices`."""

argsort: signatures.LikeArgsort
"""The int64 positions that sort `x` along `axis`, or flattened. Stable, with NaN last."""

sort: signatures.LikeArgsort
"""x in ascending order. Stable, with NaN last."""

require: signatures.LikeRequire
"""x, if all of `condition` is nonzero. If not, reading the result raises `BoundsError`."""

nonzero: signatures.LikeNonzero
"""The int64 positions of the nonzero elements, row-major, in shape (count, ndim).

NaN counts, and -0.0 does not."""

unique: signatures.LikeUnique
"""(values, first indices, inverse[, counts]) of the flattened x. NaNs merge."""

diff: signatures.LikeDiff
"""The `n`-th difference of neighbours along `axis`, as in NumPy. Bools give `!=`.

`prepend` and `append` first go at the ends of the axis. A number there has a length of one."""

scatter: signatures.LikeScatter
"""x with `updates` put at `indices` along `axis`: the inverse of `take_along_axis`.

`reduce` combines them with what is there, in order. With None the last one wins. `indices` have
the rank of x and broadcast to its other axes, and `updates` broadcast to them. A negative index
counts from the end. One that is out of range raises, before anything is written.
Integer `updates` need a dtype that fits in the dtype of x."""

bincount: signatures.LikeBincount
"""How often each integer from 0 up occurs in the 1-D x, or the float64 sum of its `weights`.

The length is one more than the greatest, and at least `minlength`. A negative one raises."""

searchsorted: signatures.LikeSearchsorted
"""The int64 positions at which `v` would keep the ascending `a` in order. NaN is greatest.

If `a` has several rows, along its last axis, those of `v` broadcast against them."""

topk: signatures.LikeTopk
"""The `k` greatest or least elements along `axis`, in that order, and their int64 positions.

Of equal ones the earlier comes first, and NaN is greatest."""

arange: signatures.LikeArange
"""The numbers from `start` up to `stop`, or from 0 up to `start`. Either may be a size."""

eye: signatures.LikeEye
"""The matrix of N rows and M or N columns that is 1 on diagonal k, and 0 elsewhere."""

tril: signatures.LikeTril
"""x with zeros above diagonal k of its last two axes."""

triu: signatures.LikeTril
"""x with zeros below diagonal k of its last two axes."""

outer: signatures.LikeAdd
"""The matrix of a[i] * b[j], for flattened a and b."""

repeat: signatures.LikeRepeat
"""x with each element `repeats` times in a row along an axis, or flattened."""

tile: signatures.LikeTile
"""Copies of x side by side, as many along each of the last axes as `reps` says."""

swapaxes: signatures.LikeSwapaxes
"""x with two of its axes exchanged."""

norm: signatures.LikeNorm
"""NumPy's `linalg.norm`: the Euclidean norm over any axes, or the `ord`-norm along one."""

solve: signatures.LikeAdd
"""The x with a @ x = b, by elimination with partial pivoting. A singular matrix raises."""

cholesky: signatures.LikeCholesky
"""The lower triangular L with L @ conj(L).T = a, from the lower triangle of a."""

solve_triangular: signatures.LikeSolveTriangular
"""`solve` for the upper or the `lower` triangle of a. The other triangle plays no part."""

random_uniform: signatures.LikeRandomUniform
"""Uniform numbers from 0 up to but not including 1, with the same bits on every target.

Each depends on the integer `seed` and on its row-major position alone. A tensor of seeds gives
`shape` for each of them."""

random_normal: signatures.LikeRandomUniform
"""Standard normal numbers, by the Box-Muller transform. `seed` is as for `random_uniform`."""
