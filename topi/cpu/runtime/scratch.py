"""Each thread's scratch memory, which holds the buffers that are too large for its stack.

A thread keeps two blocks, or nulls, in two words of its `own`: one for a kernel, and one for the
buffers of a chain. A block begins with its size. A worker keeps its blocks from kernel to kernel. A
caller takes spare ones and returns them after the call, so a thread that ends leaves none behind.
"""

from topi.cpu.llvm import POINTER, Array, Builder, Value, Variable, defining
from topi.ir import BOOL, INT64, UINT64

_SPARES = 64
_KEPT_BYTES = 32 << 20  # A larger block is freed after each use.
_PAGE = 4096


@defining("ptr @opdef_scratch(ptr, i64)")
def _take(b: Builder, own: Array, nbytes: Value) -> Value:
    """Return `nbytes` of scratch memory, aligned to 64, or null. Earlier scratch is invalid."""
    spares, null = Array.named(b, "@spares"), b.const(0, POINTER)
    held, k, nbytes = Variable(own.load(0)), Variable(b.const(0)), nbytes.astype(UINT64)
    with b.while_(lambda: held.get().eq(0) & (k.get() < _SPARES)):
        held.set(spares.update("xchg", k.get(), 0, "acquire"))
        k.set(k.get() + 1)
    block, start = Variable(held.get().astype(POINTER)), Variable(null)
    with b.if_(block.get().ne(0)), b.if_(Array(block.get(), UINT64).load(0) < nbytes):
        b.call("free", None, block.get())
        block.set(null)
    with b.if_(block.get().eq(0)):
        block.set(b.call("malloc", null, b.minimum(nbytes, 1 << 62) + (_PAGE + 8)))
        Array(block.get(), UINT64).store(0, nbytes, block.get().ne(0))
    own.store(0, block.get())
    with b.if_(block.get().ne(0)):
        # Large arrays begin near the start of a page, and a load waits for an earlier store at the
        # same place in another page. So this begins in the middle of one.
        gap = (_PAGE // 2 - 8 - block.get().astype(INT64)) & (_PAGE - 1)
        start.set(Array(block.get(), BOOL).address(8 + gap))
    return start.get()


def trim(b: Builder, own: Array) -> None:
    """Free each of a thread's blocks that is too large to keep."""
    for k in range(2):
        with b.if_(own.load(k).ne(0)), b.if_(own.follow(k).load(0) > _KEPT_BYTES):
            b.call("free", None, own.follow(k).pointer)
            own.store(k, b.const(0))


def give_back(b: Builder, own: Array) -> None:
    """Put a calling thread's blocks, in `own`, among the spare ones, or free them."""
    trim(b, own)
    spares = Array.named(b, "@spares")
    with b.loop(0, 2) as k, b.if_(own.load(k).ne(0)):
        slot = Variable(b.const(0))
        with b.while_(lambda: own.load(k).ne(0) & (slot.get() < _SPARES)):
            own.store(k, b.const(0), spares.replace(slot.get(), 0, own.load(k), "release"))
            slot.set(slot.get() + 1)
        b.call("free", None, own.follow(k).pointer)  # It is null if it has found a slot.


SOURCE = f"@spares = internal global [{_SPARES} x i64] zeroinitializer, align 64\n{_take}"
