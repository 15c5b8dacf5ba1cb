; What an exported object has in place of runtime.ll and scratch.ll. It runs on the caller's thread
; and in the caller's workspace, and keeps nothing between calls.

@never.stop = private constant i64 0

declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)

; One thread takes the tasks in order, so it is always their turn.
define internal void @opdef_await(ptr %counter, i64 %value, i64 %patience, ptr %stop) nounwind {
  ret void
}

; The workspace has room for the largest request.
define internal ptr @opdef_scratch(ptr %own, i64 %bytes) nounwind {
  %block = load ptr, ptr %own
  ret ptr %block
}

; Run a kernel with %slots shared words, and return whether a task ran out of memory.
define internal i1 @opdef.launch(ptr %kernel, ptr %operands, ptr %words, i64 %slots, ptr %own) nounwind noinline {
  %shared = alloca i64, i64 %slots, align 64
  %bytes = mul i64 %slots, 8
  call void @llvm.memset.p0.i64(ptr %shared, i8 0, i64 %bytes, i1 false)
  call void %kernel(ptr %operands, ptr %words, ptr %shared, ptr @never.stop, ptr %own)
  %second = getelementptr i64, ptr %shared, i64 1
  %flag = load i64, ptr %second
  %starved = icmp ne i64 %flag, 0
  ret i1 %starved
}

; The one symbol that the object defines. It gets its name last.
define i32 @exported.name(ptr %inputs, ptr %outputs, ptr %workspace) nounwind {
  %status = alloca i32
  store i32 0, ptr %status
  %mode = call i64 @swap.mode(i64 0)
  call void @run.all(ptr %inputs, ptr %outputs, ptr %workspace, ptr %status)
  call i64 @swap.mode(i64 %mode)
  %result = load i32, ptr %status
  ret i32 %result
}
