"""The llvm target: vector code on threads. The computes are the core's, bound to it."""

from topi.computes.loops import scan
from topi.cpu.schedule import Schedule
from topi.ir.trace import bound_to

__all__ = ["scanop", "cumsum", "cumprod", "Schedule"]

scanop = bound_to("cpu", scan.scanop)
cumsum = bound_to("cpu", scan.cumsum)
cumprod = bound_to("cpu", scan.cumprod)
