"""The scan core with a CPU `Schedule`, for the llvm target: vector code on threads."""

from topi.computes.loops import scan
from topi.cpu.schedule import Schedule
from topi.lowering.scheduled import with_schedule

__all__ = ["scanop", "cumsum", "cumprod", "Schedule"]

scanop = with_schedule(scan.scanop, Schedule)
cumsum = with_schedule(scan.cumsum, Schedule)
cumprod = with_schedule(scan.cumprod, Schedule)
