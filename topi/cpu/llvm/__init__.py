"""LLVM plumbing: a builder of IR, vector maths, and the compiler for a processor."""

from topi.cpu.llvm.builder import INT32, POINTER, Builder, Value, Variable, Variables
from topi.cpu.llvm.memory import BYTE, CACHE_LINE, Array, Arrays, Flag, Record, transposed

__all__ = ["INT32", "POINTER", "Builder", "Value", "Variable", "Variables"]
__all__ += ["BYTE", "CACHE_LINE", "Array", "Arrays", "Flag", "Record", "transposed"]
