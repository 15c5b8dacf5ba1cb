"""Maps: `compute`, broadcasting, promotion, and the functions of one element."""

from topi.computes.elementwise.maps import apply, as_scalar, as_tensor, broadcast_to, mapped, zeros
