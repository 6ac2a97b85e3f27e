; What kernels need of Halide's runtime. Only autoscheduled ones use the heap.

declare ptr @aligned_alloc(i64, i64)
declare void @free(ptr)

; What Halide's parallel loops call.
define i32 @halide_do_par_for(ptr %context, ptr %function, i32 %first, i32 %tasks, ptr %closure) {
  %count = load atomic i32, ptr @usual_count seq_cst, align 4
  %status = call i32 @slope_in_parallel(i32 %count, ptr %function, i32 %first, i32 %tasks, ptr %closure)
  ret i32 %status
}

define ptr @halide_malloc(ptr %context, i64 %size) {
  %padded = add i64 %size, 255 ; Halide may read a vector past the end
  %rounded = and i64 %padded, -128
  %memory = call ptr @aligned_alloc(i64 128, i64 %rounded)
  ret ptr %memory
}

define void @halide_free(ptr %context, ptr %memory) {
  call void @free(ptr %memory)
  ret void
}
