; A routine that calls a library's function, all of whose arguments are addresses, on the pool.
;
; It is called for each matrix of a stack, and for each chunk of that matrix's items. The settings are
;   0 the function     1, 2 those that get and set the library's own threads, or 0
;   3 the most of those   4 the threads of the pool   5 matrices   6 items   7 items in a chunk
;   8, 9 two sizes   10 the number of arguments
; then five words for each argument, and then any constants. An argument is
;   a base, an offset, and the bytes to add for each matrix, for each item and for each thread.
; A base is the number of an array; or -1, the constants; -2, the items in this chunk followed by the
; two sizes; -3, the arguments themselves; or -4, the address 0.

define internal i32 @foreign_task(ptr %context, i32 %number, ptr %closure) {
entry:
  %sizes = alloca [3 x i64]
  %arguments = alloca [16 x ptr]
  %bases = alloca [4 x ptr]
  store [16 x ptr] zeroinitializer, ptr %arguments
  %thread = ptrtoint ptr %context to i64
  %arrays = call ptr @pointer(ptr %closure, i64 0)
  %settings = call ptr @pointer(ptr %closure, i64 1)
  %chunks = call i64 @word(ptr %closure, i64 2)
  %items = call i64 @word(ptr %settings, i64 6)
  %each = call i64 @word(ptr %settings, i64 7)
  %count = call i64 @word(ptr %settings, i64 10)
  %task = zext i32 %number to i64
  %matrix = udiv i64 %task, %chunks
  %chunk = urem i64 %task, %chunks
  %first = mul i64 %chunk, %each
  %left = sub i64 %items, %first
  %taken = call i64 @llvm.smin.i64(i64 %left, i64 %each)
  store i64 %taken, ptr %sizes
  %given.at = getelementptr i64, ptr %settings, i64 8
  %given = load [2 x i64], ptr %given.at
  %others = getelementptr i64, ptr %sizes, i64 1
  store [2 x i64] %given, ptr %others
  %table = getelementptr i64, ptr %settings, i64 11
  %constants = getelementptr [5 x i64], ptr %table, i64 %count
  %bases.1 = insertvalue [4 x ptr] zeroinitializer, ptr %arguments, 1
  %bases.2 = insertvalue [4 x ptr] %bases.1, ptr %sizes, 2
  %bases.3 = insertvalue [4 x ptr] %bases.2, ptr %constants, 3
  store [4 x ptr] %bases.3, ptr %bases
  %past_bases = getelementptr ptr, ptr %bases, i64 4
  br label %argument
argument:
  %i = phi i64 [ 0, %entry ], [ %i.next, %argument ]
  %fields = getelementptr [5 x i64], ptr %table, i64 %i
  %slot = load i64, ptr %fields
  %is_array = icmp sge i64 %slot, 0
  %slots = select i1 %is_array, ptr %arrays, ptr %past_bases
  %base = call ptr @place(ptr %fields, ptr %slots)
  %per_matrix = call i64 @word(ptr %fields, i64 2)
  %per_item = call i64 @word(ptr %fields, i64 3)
  %per_thread = call i64 @word(ptr %fields, i64 4)
  %for_matrix = mul i64 %per_matrix, %matrix
  %for_item = mul i64 %per_item, %first
  %for_thread = mul i64 %per_thread, %thread
  %for_task = add i64 %for_matrix, %for_item
  %moved = add i64 %for_task, %for_thread
  %address = getelementptr i8, ptr %base, i64 %moved
  %argument.at = getelementptr ptr, ptr %arguments, i64 %i
  store ptr %address, ptr %argument.at
  %i.next = add i64 %i, 1
  %more = icmp ult i64 %i.next, %count
  br i1 %more, label %argument, label %go
go: ; a C function ignores the arguments that it does not have
  %function = load ptr, ptr %settings
  %a0 = call ptr @pointer(ptr %arguments, i64 0)
  %a1 = call ptr @pointer(ptr %arguments, i64 1)
  %a2 = call ptr @pointer(ptr %arguments, i64 2)
  %a3 = call ptr @pointer(ptr %arguments, i64 3)
  %a4 = call ptr @pointer(ptr %arguments, i64 4)
  %a5 = call ptr @pointer(ptr %arguments, i64 5)
  %a6 = call ptr @pointer(ptr %arguments, i64 6)
  %a7 = call ptr @pointer(ptr %arguments, i64 7)
  %a8 = call ptr @pointer(ptr %arguments, i64 8)
  %a9 = call ptr @pointer(ptr %arguments, i64 9)
  %a10 = call ptr @pointer(ptr %arguments, i64 10)
  %a11 = call ptr @pointer(ptr %arguments, i64 11)
  %a12 = call ptr @pointer(ptr %arguments, i64 12)
  %a13 = call ptr @pointer(ptr %arguments, i64 13)
  %a14 = call ptr @pointer(ptr %arguments, i64 14)
  %a15 = call ptr @pointer(ptr %arguments, i64 15)
  call void %function(
    ptr %a0, ptr %a1, ptr %a2, ptr %a3, ptr %a4, ptr %a5, ptr %a6, ptr %a7,
    ptr %a8, ptr %a9, ptr %a10, ptr %a11, ptr %a12, ptr %a13, ptr %a14, ptr %a15)
  ret i32 0
}

declare i64 @llvm.smin.i64(i64, i64)

; The library's own threads are only ever made fewer, and are then put back.
define i32 @slope_foreign(ptr %arrays, ptr %settings) {
entry:
  %closure = alloca { ptr, ptr, i64 }
  %get = call ptr @pointer(ptr %settings, i64 1)
  %set = call ptr @pointer(ptr %settings, i64 2)
  %most.wide = call i64 @word(ptr %settings, i64 3)
  %most = trunc i64 %most.wide to i32
  %threads.wide = call i64 @word(ptr %settings, i64 4)
  %threads = trunc i64 %threads.wide to i32
  %matrices = call i64 @word(ptr %settings, i64 5)
  %items = call i64 @word(ptr %settings, i64 6)
  %each = call i64 @word(ptr %settings, i64 7)
  %over = add i64 %items, %each
  %up = sub i64 %over, 1
  %chunks = udiv i64 %up, %each
  %tasks.wide = mul i64 %matrices, %chunks
  %tasks = trunc i64 %tasks.wide to i32
  %closure.0 = insertvalue { ptr, ptr, i64 } poison, ptr %arrays, 0
  %closure.1 = insertvalue { ptr, ptr, i64 } %closure.0, ptr %settings, 1
  %closure.2 = insertvalue { ptr, ptr, i64 } %closure.1, i64 %chunks, 2
  store { ptr, ptr, i64 } %closure.2, ptr %closure
  %has_threads = icmp ne ptr %get, null
  br i1 %has_threads, label %ask, label %run
ask:
  %found = call i32 %get()
  %too_many = icmp sgt i32 %found, %most
  br i1 %too_many, label %limit, label %run
limit:
  call void %set(i32 %most)
  br label %run
run:
  %before = phi i32 [ 0, %entry ], [ 0, %ask ], [ %found, %limit ]
  %serial = icmp ult i32 %threads, 2
  br i1 %serial, label %alone, label %shared
alone:
  call i32 @slope_in_turn(ptr @foreign_task, i32 0, i32 %tasks, ptr %closure)
  br label %ran
shared:
  call i32 @slope_in_parallel(i32 %threads, ptr @foreign_task, i32 0, i32 %tasks, ptr %closure)
  br label %ran
ran:
  %limited = icmp ne i32 %before, 0
  br i1 %limited, label %restore, label %done
restore:
  call void %set(i32 %before)
  br label %done
done:
  ret i32 0
}
