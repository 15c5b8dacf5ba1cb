; Each thread's scratch memory, which holds the buffers that are too large for its stack.
;
; %own points to where a thread keeps its block, or null. A block begins with its size. A worker
; keeps its own from kernel to kernel. A caller takes a spare one and returns it after the call, so
; that a thread that ends leaves nothing behind. The word after %own keeps a second block,
; for the buffers of a chain.

@spares = internal global [64 x ptr] zeroinitializer, align 64

declare ptr @malloc(i64)
declare void @free(ptr)
declare i64 @llvm.umin.i64(i64, i64)

; At least %bytes, aligned to 64, or null. What the thread was given before is no longer valid.
define ptr @opdef_scratch(ptr %own, i64 %bytes) nounwind {
entry:
  %held = load ptr, ptr %own
  %has = icmp ne ptr %held, null
  br i1 %has, label %measure, label %search
search:
  %k = phi i64 [0, %entry], [%next, %onward]
  %slot = getelementptr ptr, ptr @spares, i64 %k
  %spare = atomicrmw xchg ptr %slot, ptr null acquire
  %found = icmp ne ptr %spare, null
  br i1 %found, label %measure, label %onward
onward:
  %next = add i64 %k, 1
  %again = icmp ult i64 %next, 64
  br i1 %again, label %search, label %allocate
measure:
  %old = phi ptr [%held, %entry], [%spare, %search]
  %size = load i64, ptr %old
  %fits = icmp uge i64 %size, %bytes
  br i1 %fits, label %ready, label %discard
discard:
  call void @free(ptr %old)
  br label %allocate
allocate:
  %bounded = call i64 @llvm.umin.i64(i64 %bytes, i64 u0x4000000000000000)
  %padded = add i64 %bounded, 4104
  %new = call ptr @malloc(i64 %padded)
  %failed = icmp eq ptr %new, null
  br i1 %failed, label %fail, label %label
fail:
  store ptr null, ptr %own
  ret ptr null
label:
  store i64 %bytes, ptr %new
  br label %ready
ready:
  ; Large arrays begin near the start of a page, and a load waits for an earlier store at the same
  ; place in another page. So this begins in the middle of one.
  %block = phi ptr [%old, %measure], [%new, %label]
  store ptr %block, ptr %own
  %body = getelementptr i8, ptr %block, i64 8
  %address = ptrtoint ptr %body to i64
  %distance = sub i64 2048, %address
  %gap = and i64 %distance, 4095
  %start = getelementptr i8, ptr %body, i64 %gap
  ret ptr %start
}

; Free the thread's block if it has over 32 MiB.
define internal void @trim_scratch(ptr %own) nounwind {
entry:
  %block = load ptr, ptr %own
  %has = icmp ne ptr %block, null
  br i1 %has, label %measure, label %done
measure:
  %size = load i64, ptr %block
  %large = icmp ugt i64 %size, 33554432
  br i1 %large, label %discard, label %done
discard:
  call void @free(ptr %block)
  store ptr null, ptr %own
  br label %done
done:
  ret void
}

; Make a caller's block a spare one, or free it.
define internal void @return_scratch(ptr %own) nounwind {
entry:
  call void @trim_scratch(ptr %own)
  %block = load ptr, ptr %own
  %has = icmp ne ptr %block, null
  br i1 %has, label %search, label %done
search:
  %k = phi i64 [0, %entry], [%next, %onward]
  %slot = getelementptr ptr, ptr @spares, i64 %k
  %swap = cmpxchg ptr %slot, ptr null, ptr %block release monotonic
  %placed = extractvalue { ptr, i1 } %swap, 1
  br i1 %placed, label %done, label %onward
onward:
  %next = add i64 %k, 1
  %again = icmp ult i64 %next, 64
  br i1 %again, label %search, label %discard
discard:
  call void @free(ptr %block)
  br label %done
done:
  ret void
}
