; The native half of the llvm target: one entry that runs a sequence of kernels, and the threads
; that help it. It needs only CPython's own C API, and sched_yield or Windows's SwitchToThread.

; A job is a kernel with four of its arguments. The pool serves one job at a time; a caller that
; finds it busy works alone. A kernel is complete however many threads join, so none is ever waited
; for unless it has taken a seat.
%Job = type { ptr, ptr, ptr, ptr, ptr }
%Launch = type { ptr, i64, i64, i64, i64 }
%Worker = type { i64, ptr }                    ; whether it sleeps, and the lock that it sleeps on
%Pool = type { i64, [7 x i64],                 ; 0: free seats
               i64, [7 x i64],                 ; 2: helpers that have finished
               i64, i64, ptr,                  ; 4: busy, 5: workers started, 6: the job
               [256 x %Worker] }               ; 7

@opdef_pool = global %Pool zeroinitializer, align 64
@opdef_pool_bytes = constant i64 ptrtoint (ptr getelementptr (%Pool, ptr null, i64 1) to i64)
@opdef_thread_limit = global ptr null
@opdef_data_offset = global i64 0              ; of the data pointer in a NumPy array
@never = internal global i64 0

declare ptr @PyByteArray_AsString(ptr)
declare ptr @PyErr_NoMemory()
declare void @Py_IncRef(ptr)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare ptr @PyThread_allocate_lock()
declare i32 @PyThread_acquire_lock(ptr, i32)
declare void @PyThread_release_lock(ptr)
declare i64 @PyThread_start_new_thread(ptr, ptr)
declare i32 @sched_yield()
declare i64 @llvm.smin.i64(i64, i64)
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)

; Wait until the counter has this value, or the word at %stop is set. If it stands still for
; %patience spins, say in the word after it which value is overdue, and let other threads run.
define void @opdef_await(ptr %counter, i64 %value, i64 %patience, ptr %stop) nounwind {
entry:
  %overdue = getelementptr i64, ptr %counter, i64 1
  br label %look
look:
  %tries = phi i64 [0, %entry], [%more, %spin], [%more, %yield]
  %seen = phi i64 [0, %entry], [%now, %spin], [%now, %yield]
  %now = load atomic i64, ptr %counter acquire, align 8
  %still = icmp eq i64 %now, %seen
  %again = add i64 %tries, 1
  %more = select i1 %still, i64 %again, i64 0
  %there = icmp eq i64 %now, %value
  br i1 %there, label %done, label %wait
wait:
  %early = icmp ult i64 %more, %patience
  br i1 %early, label %spin, label %yield
spin:
  call void @spin.pause()
  br label %look
yield:
  %next = add i64 %now, 1
  store atomic i64 %next, ptr %overdue monotonic, align 8
  call i32 @sched_yield()
  %flag = load atomic i64, ptr %stop monotonic, align 8
  %stopped = icmp ne i64 %flag, 0
  br i1 %stopped, label %done, label %look
done:
  ret void
}

define internal void @work(ptr %job, ptr %own) nounwind {
  %fields = load %Job, ptr %job
  %kernel = extractvalue %Job %fields, 0
  %operands = extractvalue %Job %fields, 1
  %words = extractvalue %Job %fields, 2
  %shared = extractvalue %Job %fields, 3
  %stop = extractvalue %Job %fields, 4
  call void %kernel(ptr %operands, ptr %words, ptr %shared, ptr %stop, ptr %own)
  ret void
}

define i64 @opdef_swap_mode(i64 %mode) nounwind {
  %before = call i64 @swap.mode(i64 %mode)
  ret i64 %before
}

; A worker looks for a seat for some tens of microseconds, and then sleeps.
define internal void @worker(ptr %self) nounwind {
entry:
  call i64 @swap.mode(i64 0)                   ; It has inherited the mode of the thread that began it.
  %own = alloca [2 x ptr]
  store [2 x ptr] zeroinitializer, ptr %own
  %other = getelementptr ptr, ptr %own, i64 1
  br label %look
look:
  %tries = phi i64 [0, %entry], [0, %help], [%more, %spin], [%more, %claim], [0, %sleep], [0, %stir]
  %seats = load atomic i64, ptr @opdef_pool monotonic, align 8
  %more = add i64 %tries, 1
  %offered = icmp sgt i64 %seats, 0
  br i1 %offered, label %claim, label %idle
claim:
  %fewer = sub i64 %seats, 1
  %swap = cmpxchg ptr @opdef_pool, i64 %seats, i64 %fewer acquire monotonic
  %seated = extractvalue { i64, i1 } %swap, 1
  br i1 %seated, label %help, label %look
help:
  %job = load ptr, ptr getelementptr (%Pool, ptr @opdef_pool, i32 0, i32 6)
  call void @work(ptr %job, ptr %own)
  atomicrmw add ptr getelementptr (%Pool, ptr @opdef_pool, i32 0, i32 2), i64 1 release
  call void @trim_scratch(ptr %own)
  call void @trim_scratch(ptr %other)
  br label %look
idle:
  %early = icmp ult i64 %tries, 3000
  br i1 %early, label %spin, label %doze
spin:
  call void @spin.pause()
  br label %look
doze:
  store atomic i64 1, ptr %self seq_cst, align 8
  %late = load atomic i64, ptr @opdef_pool seq_cst, align 8
  %missed = icmp sgt i64 %late, 0
  br i1 %missed, label %stir, label %sleep
stir:                                          ; If a caller has seen the flag, it frees the lock.
  %flag = atomicrmw xchg ptr %self, i64 0 seq_cst
  %unseen = icmp eq i64 %flag, 1
  br i1 %unseen, label %look, label %sleep
sleep:
  %slot = getelementptr %Worker, ptr %self, i32 0, i32 1
  %lock = load ptr, ptr %slot
  call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  br label %look
}

; Start worker number %k, or wake it. If no thread can be had, the others do its share.
define internal void @rouse(i64 %k) nounwind {
entry:
  %self = getelementptr %Pool, ptr @opdef_pool, i32 0, i32 7, i64 %k
  %slot = getelementptr %Worker, ptr %self, i32 0, i32 1
  %started = load i64, ptr getelementptr (%Pool, ptr @opdef_pool, i32 0, i32 5)
  %exists = icmp slt i64 %k, %started
  br i1 %exists, label %wake, label %start
wake:
  %flag = atomicrmw xchg ptr %self, i64 0 seq_cst
  %asleep = icmp eq i64 %flag, 1
  br i1 %asleep, label %release, label %done
release:
  %lock = load ptr, ptr %slot
  call void @PyThread_release_lock(ptr %lock)
  br label %done
start:
  %count = add i64 %k, 1
  store i64 %count, ptr getelementptr (%Pool, ptr @opdef_pool, i32 0, i32 5)
  %new = call ptr @PyThread_allocate_lock()
  %failed = icmp eq ptr %new, null
  br i1 %failed, label %done, label %launch
launch:
  store ptr %new, ptr %slot
  call i32 @PyThread_acquire_lock(ptr %new, i32 1)
  call i64 @PyThread_start_new_thread(ptr @worker, ptr %self)
  br label %done
done:
  ret void
}

; Run a job on up to %threads threads. On return no other thread is in it.
define internal void @share(ptr %job, i64 %threads, ptr %own) nounwind {
entry:
  %where = load ptr, ptr @opdef_thread_limit
  %limit = load atomic i64, ptr %where monotonic, align 8
  %allowed = call i64 @llvm.smin.i64(i64 %threads, i64 %limit)
  %helpers = sub i64 %allowed, 1
  %wanted = icmp sgt i64 %helpers, 0
  br i1 %wanted, label %ask, label %alone
ask:
  %busy = atomicrmw xchg ptr getelementptr (%Pool, ptr @opdef_pool, i32 0, i32 4), i64 1 acquire
  %free = icmp eq i64 %busy, 0
  br i1 %free, label %offer, label %alone
alone:
  call void @work(ptr %job, ptr %own)
  ret void
offer:
  store ptr %job, ptr getelementptr (%Pool, ptr @opdef_pool, i32 0, i32 6)
  store atomic i64 0, ptr getelementptr (%Pool, ptr @opdef_pool, i32 0, i32 2) monotonic, align 8
  store atomic i64 %helpers, ptr @opdef_pool seq_cst, align 8
  br label %call
call:
  %k = phi i64 [0, %offer], [%next, %call]
  call void @rouse(i64 %k)
  %next = add i64 %k, 1
  %again = icmp slt i64 %next, %helpers
  br i1 %again, label %call, label %together
together:
  call void @work(ptr %job, ptr %own)
  %empty = atomicrmw xchg ptr @opdef_pool, i64 0 seq_cst
  %joined = sub i64 %helpers, %empty
  call void @opdef_await(ptr getelementptr (%Pool, ptr @opdef_pool, i32 0, i32 2), i64 %joined, i64 1000, ptr @never)
  store atomic i64 0, ptr getelementptr (%Pool, ptr @opdef_pool, i32 0, i32 4) release, align 8
  ret void
}

; A kernel within a kernel that has one thread. %job holds all of it but its tickets. If no thread had
; the memory to claim one, this sets the word after the outer kernel's tickets and returns false.
define i1 @opdef_share(ptr %job, i64 %threads, ptr %outer, ptr %own) nounwind {
  %shared = alloca [10 x i64], align 64
  store [10 x i64] zeroinitializer, ptr %shared
  %field = getelementptr %Job, ptr %job, i32 0, i32 3
  store ptr %shared, ptr %field
  %other = getelementptr ptr, ptr %own, i64 1
  call void @share(ptr %job, i64 %threads, ptr %other)
  %tickets = load i64, ptr %shared
  %claimed = icmp ne i64 %tickets, 0
  %starved = select i1 %claimed, i64 0, i64 1
  %second = getelementptr i64, ptr %outer, i64 1
  store i64 %starved, ptr %second
  ret i1 %claimed
}

; One launch: [kernel, threads, carry words, places, words], an (array, byte offset) per place, then
; the words. Returns the launch after it, or null if no thread had the memory to claim a ticket, or
; if a task ran out of memory and set the word after the tickets.
define internal ptr @launch(ptr %record, ptr %arrays, ptr %stop, ptr %own) nounwind noinline {
entry:
  %job = alloca %Job
  %head = load %Launch, ptr %record
  %kernel = extractvalue %Launch %head, 0
  %threads = extractvalue %Launch %head, 1
  %carry = extractvalue %Launch %head, 2
  %places = extractvalue %Launch %head, 3
  %count = extractvalue %Launch %head, 4
  %slots = add i64 %carry, 10
  %shared = alloca i64, i64 %slots, align 64
  %bytes = mul i64 %slots, 8
  call void @llvm.memset.p0.i64(ptr %shared, i8 0, i64 %bytes, i1 false)
  %operands = alloca ptr, i64 %places
  %pairs = getelementptr %Launch, ptr %record, i64 1
  %field = load i64, ptr @opdef_data_offset
  br label %place
place:
  %k = phi i64 [0, %entry], [%next, %place]
  %at = getelementptr { i64, i64 }, ptr %pairs, i64 %k
  %pair = load { i64, i64 }, ptr %at
  %number = extractvalue { i64, i64 } %pair, 0
  %offset = extractvalue { i64, i64 } %pair, 1
  %argument = getelementptr ptr, ptr %arrays, i64 %number
  %array = load ptr, ptr %argument
  %holder = getelementptr i8, ptr %array, i64 %field
  %data = load ptr, ptr %holder
  %address = getelementptr i8, ptr %data, i64 %offset
  %slot = getelementptr ptr, ptr %operands, i64 %k
  store ptr %address, ptr %slot
  %next = add i64 %k, 1
  %again = icmp slt i64 %next, %places
  br i1 %again, label %place, label %run
run:
  %words = getelementptr { i64, i64 }, ptr %pairs, i64 %places
  %with0 = insertvalue %Job poison, ptr %kernel, 0
  %with1 = insertvalue %Job %with0, ptr %operands, 1
  %with2 = insertvalue %Job %with1, ptr %words, 2
  %with3 = insertvalue %Job %with2, ptr %shared, 3
  %with4 = insertvalue %Job %with3, ptr %stop, 4
  store %Job %with4, ptr %job
  call void @share(ptr %job, i64 %threads, ptr %own)
  %following = getelementptr i64, ptr %words, i64 %count
  %tickets = load i64, ptr %shared
  %claimed = icmp ne i64 %tickets, 0
  %second = getelementptr i64, ptr %shared, i64 1
  %starved = load i64, ptr %second
  %fed = icmp eq i64 %starved, 0
  %ran = and i1 %claimed, %fed
  %result = select i1 %ran, ptr %following, ptr null
  ret ptr %result
}

; A METH_FASTCALL function of NumPy arrays. %self is a bytearray: whether to stop, whether to release
; the GIL, the launches, and a zero.
define ptr @opdef_run(ptr %self, ptr %arrays, i64 %count) nounwind {
entry:
  %own = alloca [2 x ptr]
  store [2 x ptr] zeroinitializer, ptr %own
  %other = getelementptr ptr, ptr %own, i64 1
  %script = call ptr @PyByteArray_AsString(ptr %self)
  %second = getelementptr i64, ptr %script, i64 1
  %first = getelementptr i64, ptr %script, i64 2
  %long = load i64, ptr %second
  %detach = icmp ne i64 %long, 0
  br i1 %detach, label %release, label %begin
release:
  %saved = call ptr @PyEval_SaveThread()
  br label %begin
begin:
  %state = phi ptr [null, %entry], [%saved, %release]
  %mode = call i64 @swap.mode(i64 0)
  br label %step
step:
  %record = phi ptr [%first, %begin], [%following, %next]
  %following = call ptr @launch(ptr %record, ptr %arrays, ptr %script, ptr %own)
  %failed = icmp eq ptr %following, null
  br i1 %failed, label %end, label %next
next:
  %kernel = load i64, ptr %following
  %flag = load atomic i64, ptr %script monotonic, align 8
  %more = icmp ne i64 %kernel, 0
  %wanted = icmp eq i64 %flag, 0
  %again = and i1 %more, %wanted
  br i1 %again, label %step, label %end
end:
  call i64 @swap.mode(i64 %mode)
  call void @return_scratch(ptr %own)
  call void @return_scratch(ptr %other)
  br i1 %detach, label %reacquire, label %report
reacquire:
  call void @PyEval_RestoreThread(ptr %state)
  br label %report
report:
  br i1 %failed, label %raise, label %done
raise:
  %null = call ptr @PyErr_NoMemory()
  ret ptr %null
done:
  call void @Py_IncRef(ptr %self)
  ret ptr %self
}
