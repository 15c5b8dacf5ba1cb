"""LLVM plumbing: a builder of IR, vector maths, and the compiler for a processor."""
