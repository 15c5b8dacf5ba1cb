"""The native half of the llvm target: an entry that runs kernels, and the threads that help it.

It needs only CPython's own C API, and sched_yield or Windows's SwitchToThread.

A job is five words: a kernel and four of its arguments. The pool serves one job at a time, and a
caller that finds it busy works alone. Any number of threads can finish a kernel, so the caller
waits only for the workers that have joined the job by taking one of its seats.
"""

from collections.abc import Callable, Sequence

from topi.backend import Place
from topi.cpu.kernels.tasks import SHARED_WORDS, STARVED, TICKET
from topi.cpu.llvm import INT32, POINTER, Array, Builder, Value, Variable, defining, linked
from topi.cpu.runtime import scratch
from topi.cpu.runtime.threads import MAX_THREADS
from topi.ir import BOOL, INT64

_PAUSES = {"x86_64": "@llvm.x86.sse2.pause()", "aarch64": "@llvm.aarch64.isb(i32 15)"}
Word = int | str  # A number or, in an object file, the name of a function.

# The words of the pool: the free seats, the helpers that have finished, whether it is busy, how
# many workers have been started, and the job. The first two have a cache line each. Then come two
# words for each worker: whether it sleeps, and the lock that it sleeps on.
_SEATS, _FINISHED, _BUSY, _STARTED, _JOB, _WORKERS = 0, 8, 16, 17, 18, 19
POOL_WORDS = _WORKERS + 2 * MAX_THREADS

_IDLE_SPINS = 3000  # Some tens of microseconds, after which a worker sleeps.
_DATA_OFFSET = object.__basicsize__  # Of the data pointer in a NumPy array.
_GLOBALS = f"""
@opdef_pool = global [{POOL_WORDS} x i64] zeroinitializer, align 64
@opdef_thread_limit = global ptr null
@never = internal global i64 0
"""


def swap_mode(b: Builder, mode: Value | int) -> Value:
    """Set the floating-point mode of the calling thread, and return the mode that it had.

    Mode 0 keeps subnormals and rounds to nearest.
    """
    before: Value = b.call("swap.mode", b.const(0), b.const(mode))
    return before


def processor_functions(triple: str) -> str:
    """Return the IR of `swap.mode` and `spin.pause`. Both do nothing except on x86 and Arm."""
    architecture = triple.split("-")[0].replace("arm64", "aarch64")

    @defining("internal void @spin.pause()")
    def pause(b: Builder) -> None:
        if architecture in _PAUSES:
            b.line(f"call void {_PAUSES[architecture]}")

    @defining("internal i64 @swap.mode(i64)")
    def swap(b: Builder, mode: Value) -> Value:
        before = b.const(0)
        if architecture == "aarch64":
            before = b.call("llvm.aarch64.get.fpcr", mode)
            b.call("llvm.aarch64.set.fpcr", None, mode)
        elif architecture == "x86_64":
            register = Array.local(b, INT32, 1)
            b.call("llvm.x86.sse.stmxcsr", None, register.pointer)
            # MXCSR is 0x1F80 by default. Its six lowest bits only record exceptions, and are kept.
            default = register.load(0) & 63 | 0x1F80
            before = (register.load(0) ^ default).astype(INT64)
            register.store(0, default ^ mode.astype(INT32))
            b.call("llvm.x86.sse.ldmxcsr", None, register.pointer)
        return before

    return pause + swap


@defining("void @opdef_await(ptr, i64, i64, ptr)")
def _await(b: Builder, counter: Array, value: Value, patience: Value, stop: Array) -> None:
    """Wait until `counter` has this `value`, or `stop` is set.

    If the counter stands still for `patience` spins, say in the word after it which value is
    overdue, and let other threads run.
    """
    tries, seen = Variable(b.const(0)), Variable(b.const(0))
    with b.while_(lambda: b.const(True, BOOL)):
        now = counter.load_atomic(0, "acquire")
        b.return_if(now.eq(value))
        tries.set(b.where(now.eq(seen.get()), tries.get() + 1, 0))
        seen.set(now)
        with b.if_(tries.get() < patience) as otherwise:
            b.call("spin.pause", None)
            otherwise()
            counter.store_atomic(1, now + 1)
            b.call("sched_yield", b.const(0, INT32))
            b.return_if(stop.load_atomic(0).ne(0))


def work(b: Builder, job: Array, own: Array) -> None:
    b.call_at(*(job.follow(k).pointer for k in range(5)), own.pointer)


def _acquire(b: Builder, worker: Array) -> None:
    b.call("PyThread_acquire_lock", b.const(0, INT32), worker.follow(1).pointer, b.const(1, INT32))


@defining("internal void @worker(ptr)")
def _worker(b: Builder, worker: Array) -> None:
    """Run a worker thread for ever: join each job that has a free seat, and sleep when idle."""
    swap_mode(b, 0)  # It has inherited the mode of the thread that began it.
    pool, own, tries = Array.named(b, "@opdef_pool"), Array.zeros(b, 2), Variable(b.const(0))
    with b.while_(lambda: b.const(True, BOOL)):
        seats = pool.load_atomic(_SEATS)
        tries.set(tries.get() + 1)
        with b.if_(seats > 0), b.if_(pool.replace(_SEATS, seats, seats - 1, "acquire")):
            work(b, pool.follow(_JOB), own)
            pool.update("add", _FINISHED, 1, "release")
            scratch.trim(b, own)
            tries.set(0)
        with b.if_(seats <= 0), b.if_(tries.get() <= _IDLE_SPINS) as otherwise:
            b.call("spin.pause", None)
            otherwise()
            worker.store_atomic(0, 1, "seq_cst")
            sleeps = Variable(pool.load_atomic(_SEATS, "seq_cst") <= 0)
            with b.if_(~sleeps.get()):  # If a caller has seen the flag, it frees the lock.
                sleeps.set(worker.update("xchg", 0, 0, "seq_cst").eq(0))
            with b.if_(sleeps.get()):
                _acquire(b, worker)
            tries.set(0)


def _rouse(b: Builder, pool: Array, k: Value) -> None:
    """Start worker number `k`, or wake it. If no thread can be had, the others do its share."""
    worker = pool.part(_WORKERS + 2 * k)
    with b.if_(k < pool.load(_STARTED)) as otherwise:
        with b.if_(worker.update("xchg", 0, 0, "seq_cst").eq(1)):
            b.call("PyThread_release_lock", None, worker.follow(1).pointer)
        otherwise()
        pool.store(_STARTED, k + 1)
        worker.store(1, b.call("PyThread_allocate_lock", worker.pointer))
        with b.if_(worker.load(1).ne(0)):
            _acquire(b, worker)
            b.call("PyThread_start_new_thread", k, Value(b, "@worker", POINTER), worker.pointer)


@defining("internal void @opdef.share(ptr, i64, ptr)")
def _share(b: Builder, job: Array, threads: Value, own: Array) -> None:
    """Run a job on up to `threads` threads. On return no other thread is in it."""
    pool, limit = Array.named(b, "@opdef_pool"), Array.named(b, "@opdef_thread_limit").follow(0)
    helpers = b.minimum(threads, limit.load_atomic(0)) - 1
    together = Variable(helpers > 0)
    with b.if_(together.get()):
        together.set(pool.update("xchg", _BUSY, 1, "acquire").eq(0))
    with b.if_(together.get()):
        pool.store(_JOB, job.pointer)
        pool.store_atomic(_FINISHED, 0)
        pool.store_atomic(_SEATS, helpers, "seq_cst")
        with b.loop(0, helpers) as k:
            _rouse(b, pool, k)
    work(b, job, own)
    with b.if_(together.get()):
        joined = helpers - pool.update("xchg", _SEATS, 0, "seq_cst")
        never = Value(b, "@never", POINTER)
        b.call("opdef_await", None, pool.address(_FINISHED), joined, b.const(1000), never)
        pool.store_atomic(_BUSY, 0, "release")


@defining("i1 @opdef_share(ptr, i64, ptr, ptr)")
def _share_inner(b: Builder, job: Array, threads: Value, outer: Array, own: Array) -> Value:
    """Run `job` on threads from within a one-thread kernel. This supplies the job's ticket counter.

    If no thread had the memory to claim a task, this marks `outer` as starved and returns false.
    """
    shared = Array.zeros(b, SHARED_WORDS)
    job.store(3, shared.pointer)
    b.call("opdef.share", None, job.pointer, threads, own.address(1))
    outer.store(STARVED, shared.load(TICKET).eq(0))
    return shared.load(TICKET).ne(0)


def record(
    kernel: Word, threads: int, carries: int, operands: Sequence[Place], words: Sequence[Word]
) -> list[Word]:
    """Encode one launch of the function at the address `kernel`, as `launcher` reads it."""
    places = (n for place in operands for n in place[:2])
    return [kernel, threads, carries, len(operands), len(words), *places, *words]


def launcher(data_of: Callable[[Array], Array]) -> str:
    """Return the IR of `opdef.launch`. `data_of` finds the memory of each of its `arrays`."""

    @defining("internal ptr @opdef.launch(ptr, ptr, ptr, ptr) noinline")
    def launch(b: Builder, record: Array, arrays: Array, stop: Array, own: Array) -> Value:
        """Run one `record`, and return the address of the next, or null if memory ran out."""
        kernel, threads, carries, places, count = (record.load(k) for k in range(5))
        shared, words = Array.zeros(b, SHARED_WORDS + carries), record.part(5 + 2 * places)
        operands = Array(b.value(f"alloca ptr, {places}", POINTER), POINTER)
        with b.loop(0, places) as k:
            data = data_of(arrays.follow(record.load(5 + 2 * k)))
            operands.store(k, Array(data.pointer, BOOL).address(record.load(6 + 2 * k)))
        job = Array.of([kernel, operands.pointer, words.pointer, shared.pointer, stop.pointer])
        b.call("opdef.share", None, job.pointer, threads, own.pointer)
        ran = shared.load(TICKET).ne(0)  # A thread that gets no scratch memory claims no ticket.
        return b.where(ran & shared.load(STARVED).eq(0), words.address(count), 0)

    return launch


@defining("ptr @opdef_run(ptr, ptr, i64)")
def _run(b: Builder, script: Array, arrays: Array, count: Value) -> Value:
    """Run the launches in `script` on the NumPy `arrays`. Python calls this as METH_FASTCALL.

    `script` is a bytearray: whether to stop, whether to release the GIL, the launches, and a zero.
    """
    null, own = b.const(0, POINTER), Array.zeros(b, 2)
    words = Array(b.call("PyByteArray_AsString", null, script.pointer), own.dtype)
    detaches, state = words.load(1).ne(0), Variable(null)
    with b.if_(detaches):
        state.set(b.call("PyEval_SaveThread", null))
    mode = swap_mode(b, 0)
    record, more = Variable(words.address(2)), Variable(b.const(True, BOOL))
    with b.while_(more.get):
        given = record.get(), arrays.pointer, words.pointer, own.pointer
        record.set(b.call("opdef.launch", null, *given))
        kernel = Array(record.get(), own.dtype).load(0, mask=record.get().ne(0))
        more.set(kernel.ne(0) & words.load_atomic(0).eq(0))
    swap_mode(b, mode)
    scratch.give_back(b, own)
    with b.if_(detaches):
        b.call("PyEval_RestoreThread", None, state.get())
    with b.if_(record.get().eq(0)) as otherwise:
        b.call("PyErr_NoMemory", null)
        otherwise()
        b.call("Py_IncRef", None, script.pointer)
    return b.where(record.get().eq(0), null, script.pointer)


def source(triple: str) -> str:
    """The module of the whole runtime, for the system and the processor of `triple`."""
    launch = launcher(lambda array: array.follow(_DATA_OFFSET // 8))
    swap = defining("i64 @opdef_swap_mode(i64)")(swap_mode)
    functions = _await, swap, _worker, _share, _share_inner, launch, _run
    text = linked([_GLOBALS, *functions, scratch.SOURCE, processor_functions(triple)])
    return text.replace("@sched_yield", "@SwitchToThread") if "windows" in triple else text
