; The interpreter for plans, in this process and in each export.
;
; A plan is an array of int64. Its instructions are
;   0 launch  length, rows, block size, threads, period, calls...
;             call:    function, passes per row, operand count, operands...
;             operand: slot, offset, bytes per row, bytes per thread; or for a size, -1, the size, 0, 0
;   1 jump    target
;   2 unless  target, slot, offset   (jumps if that byte is 0)
;   3 leave                          (returns to Python, which resumes after it or stops)
;   4 poll                           (looks at the clock, as every 64th instruction does anyway)
;   5 begin   steps, counter's slot, move count, moves...
;   6 again   target, counter's slot, move count, moves...   (jumps unless that was the last step)
;             move:    slot, the slot to take an address from, offset
;   7 routine length, function, array count, (slot, offset)..., settings...

declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)
declare i32 @clock_gettime(i32, ptr)

define internal i64 @now() {
  %time = alloca [2 x i64]
  call i32 @clock_gettime(i32 MONOTONIC, ptr %time)
  %seconds = load i64, ptr %time
  %rest.at = getelementptr i64, ptr %time, i64 1
  %rest = load i64, ptr %rest.at
  %whole = mul i64 %seconds, 1000000000
  %now = add i64 %whole, %rest
  ret i64 %now
}

; halide_buffer_t. A kernel has its layout compiled in, so only the host address matters.
%Buffer = type { i64, ptr, ptr, i64, i32, i32, ptr, ptr }
@no_dimensions = internal constant [1024 x i32] zeroinitializer

define internal i64 @word(ptr %words, i64 %number) alwaysinline {
  %at = getelementptr i64, ptr %words, i64 %number
  %value = load i64, ptr %at
  ret i64 %value
}

define internal ptr @pointer(ptr %pointers, i64 %number) alwaysinline {
  %at = getelementptr ptr, ptr %pointers, i64 %number
  %value = load ptr, ptr %at
  ret ptr %value
}

; The address that a slot and an offset stand for.
define internal ptr @place(ptr %fields, ptr %slots) alwaysinline {
  %slot = load i64, ptr %fields
  %offset = call i64 @word(ptr %fields, i64 1)
  %base = call ptr @pointer(ptr %slots, i64 %slot)
  %address = getelementptr i8, ptr %base, i64 %offset
  ret ptr %address
}

; Called like a kernel. Its count is in bytes.
define i32 @slope_copy(ptr %arguments) {
  %count.at = call ptr @pointer(ptr %arguments, i64 1)
  %count = load i64, ptr %count.at
  %source = call ptr @pointer(ptr %arguments, i64 2)
  %target = call ptr @pointer(ptr %arguments, i64 3)
  %from = call ptr @pointer(ptr %source, i64 2)
  %to = call ptr @pointer(ptr %target, i64 2)
  call void @llvm.memcpy.p0.p0.i64(ptr %to, ptr %from, i64 %count, i1 false)
  ret i32 0
}

; Makes one call on `rows` rows from `row`. A kernel reads the low half of the count, and of a size.
; With a count of 0, it is not called.
define internal i32 @make_call(ptr %call, ptr %slots, i64 %row, i64 %rows, i64 %thread) noinline {
entry:
  %start = alloca i64
  %count = alloca i64
  %function = load ptr, ptr %call
  %passes = call i64 @word(ptr %call, i64 1)
  %operands = call i64 @word(ptr %call, i64 2)
  %argument_count = add i64 %operands, 2
  %arguments = alloca ptr, i64 %argument_count
  %buffers = alloca %Buffer, i64 %operands
  %start.value = mul i64 %row, %passes
  %count.value = mul i64 %rows, %passes
  store i64 %start.value, ptr %start
  store i64 %count.value, ptr %count
  store ptr %start, ptr %arguments
  %second = getelementptr ptr, ptr %arguments, i64 1
  store ptr %count, ptr %second
  %table = getelementptr i64, ptr %call, i64 3
  %idle = icmp eq i64 %count.value, 0
  br i1 %idle, label %skip, label %operand
skip:
  ret i32 0
operand:
  %i = phi i64 [ 0, %entry ], [ %i.next, %pass ]
  %fields = getelementptr [4 x i64], ptr %table, i64 %i
  %slot = load i64, ptr %fields
  %size.at = getelementptr i64, ptr %fields, i64 1
  %is_size = icmp slt i64 %slot, 0
  br i1 %is_size, label %pass, label %array
array:
  %per_row = call i64 @word(ptr %fields, i64 2)
  %per_thread = call i64 @word(ptr %fields, i64 3)
  %base = call ptr @place(ptr %fields, ptr %slots)
  %for_row = mul i64 %per_row, %row
  %for_thread = mul i64 %per_thread, %thread
  %moved = add i64 %for_row, %for_thread
  %address = getelementptr i8, ptr %base, i64 %moved
  %buffer = getelementptr %Buffer, ptr %buffers, i64 %i
  %host.at = getelementptr %Buffer, ptr %buffer, i32 0, i32 2
  %dimensions.at = getelementptr %Buffer, ptr %buffer, i32 0, i32 6
  store ptr %address, ptr %host.at
  store ptr @no_dimensions, ptr %dimensions.at
  br label %pass
pass:
  %passed = phi ptr [ %size.at, %operand ], [ %buffer, %array ]
  %position = add i64 %i, 2
  %argument = getelementptr ptr, ptr %arguments, i64 %position
  store ptr %passed, ptr %argument
  %i.next = add i64 %i, 1
  %more = icmp ult i64 %i.next, %operands
  br i1 %more, label %operand, label %go
go:
  %status = call i32 %function(ptr %arguments)
  ret i32 %status
}

; A task: makes all of a launch's calls on one block. The closure is the launch and the slots.
define internal i32 @run_block(ptr %context, i32 %number, ptr %closure) {
entry:
  %thread = ptrtoint ptr %context to i64
  %launch = call ptr @pointer(ptr %closure, i64 0)
  %slots = call ptr @pointer(ptr %closure, i64 1)
  %length = call i64 @word(ptr %launch, i64 1)
  %size = call i64 @word(ptr %launch, i64 3)
  %period = call i64 @word(ptr %launch, i64 5)
  %block = zext i32 %number to i64
  %per_period = udiv i64 %period, %size
  %periods = udiv i64 %block, %per_period
  %within = urem i64 %block, %per_period
  %before = mul i64 %periods, %period
  %since = mul i64 %within, %size
  %row = add i64 %before, %since
  %left = sub i64 %period, %since
  %twice = shl i64 %size, 1
  %last = icmp ult i64 %left, %twice
  %rows = select i1 %last, i64 %left, i64 %size
  br label %each
each:
  %at = phi i64 [ 6, %entry ], [ %at.next, %each ]
  %call = getelementptr i64, ptr %launch, i64 %at
  %status = call i32 @make_call(ptr %call, ptr %slots, i64 %row, i64 %rows, i64 %thread)
  %operands = call i64 @word(ptr %call, i64 2)
  %fields = shl i64 %operands, 2
  %past_heading = add i64 %at, 3
  %at.next = add i64 %past_heading, %fields
  %more = icmp ult i64 %at.next, %length
  %fine = icmp eq i32 %status, 0
  %go_on = and i1 %more, %fine
  br i1 %go_on, label %each, label %done
done:
  ret i32 %status
}

; Makes the moves of a `begin` or an `again`.
define internal void @move_cursors(ptr %instruction, ptr %slots) {
entry:
  %count = call i64 @word(ptr %instruction, i64 3)
  %table = getelementptr i64, ptr %instruction, i64 4
  br label %test
test:
  %i = phi i64 [ 0, %entry ], [ %i.next, %move ]
  %more = icmp ult i64 %i, %count
  br i1 %more, label %move, label %done
move:
  %fields = getelementptr [3 x i64], ptr %table, i64 %i
  %slot = load i64, ptr %fields
  %source = getelementptr i64, ptr %fields, i64 1
  %address = call ptr @place(ptr %source, ptr %slots)
  %cursor = getelementptr ptr, ptr %slots, i64 %slot
  store ptr %address, ptr %cursor
  %i.next = add i64 %i, 1
  br label %test
done:
  ret void
}

define internal i32 @call_routine(ptr %instruction, ptr %slots) noinline {
entry:
  %function = call ptr @pointer(ptr %instruction, i64 2)
  %count = call i64 @word(ptr %instruction, i64 3)
  %table = getelementptr i64, ptr %instruction, i64 4
  %arrays = alloca ptr, i64 %count
  br label %test
test:
  %i = phi i64 [ 0, %entry ], [ %i.next, %array ]
  %fields = getelementptr [2 x i64], ptr %table, i64 %i
  %more = icmp ult i64 %i, %count
  br i1 %more, label %array, label %go
array:
  %address = call ptr @place(ptr %fields, ptr %slots)
  %array.at = getelementptr ptr, ptr %arrays, i64 %i
  store ptr %address, ptr %array.at
  %i.next = add i64 %i, 1
  br label %test
go:
  %status = call i32 %function(ptr %arrays, ptr %fields)
  ret i32 %status
}

; Runs from `first` and returns where to resume, or for a failure `~(position << 32 | code)`.
; It also returns every 50 ms, so that its caller can see a keyboard interrupt.
define i64 @slope_run(ptr %plan, ptr %slots, i64 %first) {
entry:
  %closure = alloca [2 x ptr]
  %closure.slots = getelementptr ptr, ptr %closure, i64 1
  store ptr %slots, ptr %closure.slots
  %began = call i64 @now()
  br label %fetch
count:
  %next = phi i64 [ %after, %launched ], [ %operand, %fetch ], [ %chosen, %unless ], [ %after, %routine ], [ %onward, %scan ]
  %done.next = add i32 %done, 1
  %few = icmp ult i32 %done, 63
  br i1 %few, label %fetch, label %look
poll:
  %past_poll = add i64 %at, 2
  br label %look
look:
  %resume = phi i64 [ %next, %count ], [ %past_poll, %poll ]
  %now = call i64 @now()
  %elapsed = sub i64 %now, %began
  %early = icmp ult i64 %elapsed, 50000000
  br i1 %early, label %fetch, label %pause
pause:
  ret i64 %resume
fetch:
  %at = phi i64 [ %first, %entry ], [ %next, %count ], [ %resume, %look ]
  %done = phi i32 [ 0, %entry ], [ %done.next, %count ], [ 0, %look ]
  %instruction = getelementptr i64, ptr %plan, i64 %at
  %code = load i64, ptr %instruction
  %operand = call i64 @word(ptr %instruction, i64 1)
  %after = add i64 %at, %operand
  switch i64 %code, label %leave [
    i64 0, label %launch  i64 1, label %count  i64 2, label %unless  i64 4, label %poll
    i64 5, label %scan  i64 6, label %scan  i64 7, label %routine
  ]
launch:
  store ptr %instruction, ptr %closure
  %rows = call i64 @word(ptr %instruction, i64 2)
  %size = call i64 @word(ptr %instruction, i64 3)
  %threads.wide = call i64 @word(ptr %instruction, i64 4)
  %threads = trunc i64 %threads.wide to i32
  %period = call i64 @word(ptr %instruction, i64 5)
  %periods = udiv i64 %rows, %period
  %per_period = udiv i64 %period, %size
  %blocks.wide = mul i64 %periods, %per_period
  %blocks = trunc i64 %blocks.wide to i32
  %serial = icmp ult i32 %threads, 2
  br i1 %serial, label %alone, label %shared
alone:
  %status.alone = call i32 @slope_in_turn(ptr @run_block, i32 0, i32 %blocks, ptr %closure)
  br label %launched
shared:
  %status.shared = call i32 @slope_in_parallel(i32 %threads, ptr @run_block, i32 0, i32 %blocks, ptr %closure)
  br label %launched
launched:
  %status = phi i32 [ %status.alone, %alone ], [ %status.shared, %shared ]
  %fine = icmp eq i32 %status, 0
  br i1 %fine, label %count, label %failed
failed:
  %reported = phi i32 [ %status, %launched ], [ %outcome, %routine ]
  %low = zext i32 %reported to i64
  %high = shl i64 %at, 32
  %both = or i64 %high, %low
  %error = xor i64 %both, -1
  ret i64 %error
unless:
  %flag.fields = getelementptr i64, ptr %instruction, i64 2
  %flag.at = call ptr @place(ptr %flag.fields, ptr %slots)
  %flag = load i8, ptr %flag.at
  %false = icmp eq i8 %flag, 0
  %following = add i64 %at, 4
  %chosen = select i1 %false, i64 %operand, i64 %following
  br label %count
scan:
  %begins = icmp eq i64 %code, 5
  %counter.slot = call i64 @word(ptr %instruction, i64 2)
  %counter = getelementptr i64, ptr %slots, i64 %counter.slot
  %counted = load i64, ptr %counter
  %fewer = sub i64 %counted, 1
  %steps = select i1 %begins, i64 %operand, i64 %fewer
  store i64 %steps, ptr %counter
  call void @move_cursors(ptr %instruction, ptr %slots)
  %moves = call i64 @word(ptr %instruction, i64 3)
  %move_words = mul i64 %moves, 3
  %past_heading = add i64 %at, 4
  %past_moves = add i64 %past_heading, %move_words
  %ended = icmp eq i64 %steps, 0
  %falls_through = or i1 %begins, %ended
  %onward = select i1 %falls_through, i64 %past_moves, i64 %operand
  br label %count
routine:
  %outcome = call i32 @call_routine(ptr %instruction, ptr %slots)
  %succeeded = icmp eq i32 %outcome, 0
  br i1 %succeeded, label %count, label %failed
leave:
  ret i64 %at
}
