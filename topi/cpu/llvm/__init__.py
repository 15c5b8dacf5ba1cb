"""LLVM plumbing: a builder of IR, vector maths, and the compiler for a processor."""

from topi.cpu.llvm.builder import INT32, POINTER, Builder, Value, Variable, Variables
from topi.cpu.llvm.memory import BYTE, CACHE_LINE, Array, Arrays, Flag, Record, copy, transposed
from topi.cpu.llvm.modules import defining, linked
