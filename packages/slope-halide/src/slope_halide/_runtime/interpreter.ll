; The native half of the runtime: a thread pool, and an interpreter for plans.
;
; A plan is an array of int64. Its instructions are
;   0 launch  length, rows, block size, threads, period, calls...
;             call:    function, passes per row, operand count, operands...
;             operand: slot, offset, bytes per row, bytes per thread
;   1 jump    target
;   2 unless  target, slot, offset   (jumps if that byte is 0)
;   3 leave                          (returns to Python, which resumes after it or stops)
;   4 poll                           (looks at the clock, as every 64th instruction does anyway)

declare i32 @sched_yield()
declare ptr @aligned_alloc(i64, i64)
declare void @free(ptr)
declare i32 @slope_sleep(ptr, i32)
declare void @slope_wake(ptr)
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)

; ---- The thread pool. Thread 0 is whichever thread has posted the job.

; The next task of a thread's share and the end of that share; whether it sleeps, and on what.
%Thread = type { i32, i32, [56 x i8], i32, ptr, [48 x i8] }
; The task function, its closure, the first task's number, the first error, and how many may help.
%Job = type { ptr, ptr, i32, i32, i32 }

@threads = internal global [MOST_THREADS x %Thread] zeroinitializer, align 128
@thread_count = internal global i32 1, align 128
@usual_count = internal global i32 1 ; the threads of a parallel loop within a kernel
@taken = internal global i32 0, align 128 ; a job is running; another caller works alone
@epoch = internal global i32 0, align 128 ; odd while a job may be joined
@joined = internal global i32 0, align 128 ; workers that may be looking at the job
@job = internal global %Job zeroinitializer, align 128

define void @slope_reset() {
  call void @llvm.memset.p0.i64(ptr @threads, i8 0, i64 THREAD_BYTES, i1 false)
  store i32 1, ptr @thread_count
  store i32 1, ptr @usual_count
  store i32 0, ptr @taken
  store i32 0, ptr @epoch
  store i32 0, ptr @joined
  ret void
}

; Registers the next worker, which serves only launches unless it is `usual`. `lock` is held.
define void @slope_add_worker(ptr %lock, i32 %usual) {
  %id = load i32, ptr @thread_count
  %slot = getelementptr %Thread, ptr @threads, i32 %id, i32 4
  store ptr %lock, ptr %slot
  %count = add i32 %id, 1
  store i32 %count, ptr @thread_count
  atomicrmw add ptr @usual_count, i32 %usual seq_cst
  ret void
}

; One turn of a wait. Yielding now and then lets a thread that shares this core get on.
define internal void @relax(i32 %turn) {
  %low = and i32 %turn, 127
  %due = icmp eq i32 %low, 127
  br i1 %due, label %yield, label %spin
yield:
  call i32 @sched_yield()
  ret void
spin:
  PAUSE
  ret void
}

; Does this thread's share of the job, then what is left of the others'.
; A task gets the thread's number in the place of Halide's user context.
define internal void @take_tasks(i32 %id) {
entry:
  %job = load %Job, ptr @job
  %count = extractvalue %Job %job, 4
  %function = extractvalue %Job %job, 0
  %closure = extractvalue %Job %job, 1
  %first = extractvalue %Job %job, 2
  %context = inttoptr i32 %id to ptr
  %wanted = icmp ult i32 %id, %count
  br i1 %wanted, label %share, label %done
share:
  %visited = phi i32 [ 0, %entry ], [ %visited.next, %exhausted ]
  %sum = add i32 %id, %visited
  %owner = urem i32 %sum, %count
  %next = getelementptr %Thread, ptr @threads, i32 %owner, i32 0
  %end.at = getelementptr %Thread, ptr @threads, i32 %owner, i32 1
  %end = load i32, ptr %end.at
  br label %claim
claim:
  %task = atomicrmw add ptr %next, i32 1 monotonic
  %valid = icmp slt i32 %task, %end
  br i1 %valid, label %work, label %exhausted
work:
  %number = add i32 %first, %task
  %status = call i32 %function(ptr %context, i32 %number, ptr %closure)
  %fine = icmp eq i32 %status, 0
  br i1 %fine, label %claim, label %failed
failed:
  store atomic i32 %status, ptr getelementptr (%Job, ptr @job, i32 0, i32 3) monotonic, align 4
  br label %claim
exhausted:
  %visited.next = add i32 %visited, 1
  %more = icmp ult i32 %visited.next, %count
  br i1 %more, label %share, label %done
done:
  ret void
}

; A worker's whole life. It polls for a while after each job, since the next tends to follow at
; once and waking a thread takes longer than many kernels do.
define void @slope_work(i32 %id) {
entry:
  %asleep = getelementptr %Thread, ptr @threads, i32 %id, i32 3
  %lock.at = getelementptr %Thread, ptr @threads, i32 %id, i32 4
  br label %poll
poll:
  %seen = phi i32 [ 0, %entry ], [ %seen, %wait ], [ %now, %leave ], [ %now, %changed ], [ %seen, %sleep ], [ %seen, %withdraw ]
  %turn = phi i32 [ 0, %entry ], [ %turn.next, %wait ], [ 0, %leave ], [ 0, %changed ], [ 0, %sleep ], [ 0, %withdraw ]
  %now = load atomic i32, ptr @epoch seq_cst, align 4
  %same = icmp eq i32 %now, %seen
  br i1 %same, label %wait, label %changed
changed:
  %open = trunc i32 %now to i1
  br i1 %open, label %join, label %poll
join:
  atomicrmw add ptr @joined, i32 1 seq_cst
  %again = load atomic i32, ptr @epoch seq_cst, align 4
  %still = icmp eq i32 %again, %now
  br i1 %still, label %help, label %leave
help:
  call void @take_tasks(i32 %id)
  br label %leave
leave:
  atomicrmw sub ptr @joined, i32 1 seq_cst
  br label %poll
wait:
  call void @relax(i32 %turn)
  %turn.next = add i32 %turn, 1
  %patient = icmp ult i32 %turn, 16384
  br i1 %patient, label %poll, label %announce
announce:
  store atomic i32 1, ptr %asleep seq_cst, align 4
  %latest = load atomic i32, ptr @epoch seq_cst, align 4
  %quiet = icmp eq i32 %latest, %seen
  br i1 %quiet, label %sleep, label %withdraw
withdraw: ; whoever clears the flag first decides whether there is a wake-up to consume
  %flag = atomicrmw xchg ptr %asleep, i32 0 seq_cst
  %unnoticed = icmp eq i32 %flag, 1
  br i1 %unnoticed, label %poll, label %sleep
sleep:
  %lock = load ptr, ptr %lock.at
  call i32 @slope_sleep(ptr %lock, i32 1)
  br label %poll
}

define internal i32 @in_turn(ptr %function, i32 %first, i32 %tasks, ptr %closure) {
entry:
  br label %test
test:
  %task = phi i32 [ 0, %entry ], [ %task.next, %work ]
  %more = icmp slt i32 %task, %tasks
  br i1 %more, label %work, label %done
work:
  %number = add i32 %first, %task
  %status = call i32 %function(ptr null, i32 %number, ptr %closure)
  %task.next = add i32 %task, 1
  %fine = icmp eq i32 %status, 0
  br i1 %fine, label %test, label %done
done:
  %result = phi i32 [ 0, %test ], [ %status, %work ]
  ret i32 %result
}

; What Halide's parallel loops call.
define i32 @halide_do_par_for(ptr %context, ptr %function, i32 %first, i32 %tasks, ptr %closure) {
  %count = load atomic i32, ptr @usual_count seq_cst, align 4
  %status = call i32 @in_parallel(i32 %count, ptr %function, i32 %first, i32 %tasks, ptr %closure)
  ret i32 %status
}

; Shares tasks between the first `count` threads, all of which have been registered.
define internal i32 @in_parallel(i32 %count, ptr %function, i32 %first, i32 %tasks, ptr %closure) {
entry:
  %several = icmp sgt i32 %tasks, 1
  br i1 %several, label %try, label %alone
try:
  %was = atomicrmw xchg ptr @taken, i32 1 acquire
  %mine = icmp eq i32 %was, 0
  br i1 %mine, label %deal, label %alone
alone:
  %status = call i32 @in_turn(ptr %function, i32 %first, i32 %tasks, ptr %closure)
  ret i32 %status
deal: ; the same rows go to the same thread in each launch, and so are in its cache
  %id = phi i32 [ 0, %try ], [ %id.next, %deal ]
  %start = phi i32 [ 0, %try ], [ %end, %deal ]
  %id.next = add i32 %id, 1
  %left = sub i32 %tasks, %start
  %takers = sub i32 %count, %id
  %left.less = sub i32 %left, 1
  %left.up = add i32 %left.less, %takers
  %portion = udiv i32 %left.up, %takers
  %end = add i32 %start, %portion
  %next.at = getelementptr %Thread, ptr @threads, i32 %id, i32 0
  %end.at = getelementptr %Thread, ptr @threads, i32 %id, i32 1
  store i32 %start, ptr %next.at
  store i32 %end, ptr %end.at
  %more = icmp ult i32 %id.next, %count
  br i1 %more, label %deal, label %post
post:
  %job.0 = insertvalue %Job zeroinitializer, ptr %function, 0
  %job.1 = insertvalue %Job %job.0, ptr %closure, 1
  %job.2 = insertvalue %Job %job.1, i32 %first, 2
  %job = insertvalue %Job %job.2, i32 %count, 4
  store %Job %job, ptr @job
  atomicrmw add ptr @epoch, i32 1 seq_cst
  br label %rouse
rouse:
  %last = phi i32 [ 0, %post ], [ %worker, %look ], [ %worker, %clear ], [ %worker, %wake ]
  %worker = add i32 %last, 1
  %exists = icmp ult i32 %worker, %count
  br i1 %exists, label %look, label %work
look:
  %asleep = getelementptr %Thread, ptr @threads, i32 %worker, i32 3
  %flag = load atomic i32, ptr %asleep seq_cst, align 4
  %awake = icmp eq i32 %flag, 0
  br i1 %awake, label %rouse, label %clear
clear:
  %cleared = atomicrmw xchg ptr %asleep, i32 0 seq_cst
  %withdrew = icmp eq i32 %cleared, 0
  br i1 %withdrew, label %rouse, label %wake
wake:
  %lock.at = getelementptr %Thread, ptr @threads, i32 %worker, i32 4
  %lock = load ptr, ptr %lock.at
  call void @slope_wake(ptr %lock)
  br label %rouse
work:
  call void @take_tasks(i32 0)
  atomicrmw add ptr @epoch, i32 1 seq_cst
  br label %drain
drain: ; every task is claimed, so only workers that have joined need waiting for
  %turn = phi i32 [ 0, %work ], [ %turn.next, %wait ]
  %inside = load atomic i32, ptr @joined seq_cst, align 4
  %empty = icmp eq i32 %inside, 0
  br i1 %empty, label %done, label %wait
wait:
  call void @relax(i32 %turn)
  %turn.next = add i32 %turn, 1
  br label %drain
done:
  %result = load i32, ptr getelementptr (%Job, ptr @job, i32 0, i32 3)
  store atomic i32 0, ptr @taken release, align 4
  ret i32 %result
}

; ---- The rest of what kernels need of Halide's runtime. Only autoscheduled ones use the heap.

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

; ---- The interpreter.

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

; Makes one call on `rows` rows from `row`. A kernel reads the low half of the count.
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
  br label %operand
operand:
  %i = phi i64 [ 0, %entry ], [ %i.next, %operand ]
  %fields = getelementptr [4 x i64], ptr %table, i64 %i
  %slot = call i64 @word(ptr %fields, i64 0)
  %offset = call i64 @word(ptr %fields, i64 1)
  %per_row = call i64 @word(ptr %fields, i64 2)
  %per_thread = call i64 @word(ptr %fields, i64 3)
  %base = call ptr @pointer(ptr %slots, i64 %slot)
  %for_row = mul i64 %per_row, %row
  %for_thread = mul i64 %per_thread, %thread
  %moved = add i64 %for_row, %for_thread
  %distance = add i64 %offset, %moved
  %address = getelementptr i8, ptr %base, i64 %distance
  %buffer = getelementptr %Buffer, ptr %buffers, i64 %i
  %host.at = getelementptr %Buffer, ptr %buffer, i32 0, i32 2
  %dimensions.at = getelementptr %Buffer, ptr %buffer, i32 0, i32 6
  store ptr %address, ptr %host.at
  store ptr @no_dimensions, ptr %dimensions.at
  %position = add i64 %i, 2
  %argument = getelementptr ptr, ptr %arguments, i64 %position
  store ptr %buffer, ptr %argument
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

; Runs from `first` and returns where to resume, or a kernel's negative error code.
; It also returns every 50 ms, so that Python can see a keyboard interrupt.
define i64 @slope_run(ptr %plan, ptr %slots, i64 %first) {
entry:
  %closure = alloca [2 x ptr]
  %closure.slots = getelementptr ptr, ptr %closure, i64 1
  store ptr %slots, ptr %closure.slots
  %began = call i64 @now()
  br label %fetch
count:
  %next = phi i64 [ %after, %launched ], [ %operand, %fetch ], [ %chosen, %unless ]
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
  switch i64 %code, label %leave [
    i64 0, label %launch  i64 1, label %count  i64 2, label %unless  i64 4, label %poll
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
  %status.alone = call i32 @in_turn(ptr @run_block, i32 0, i32 %blocks, ptr %closure)
  br label %launched
shared:
  %status.shared = call i32 @in_parallel(i32 %threads, ptr @run_block, i32 0, i32 %blocks, ptr %closure)
  br label %launched
launched:
  %status = phi i32 [ %status.alone, %alone ], [ %status.shared, %shared ]
  %after = add i64 %at, %operand
  %fine = icmp eq i32 %status, 0
  br i1 %fine, label %count, label %failed
failed:
  %error = sext i32 %status to i64
  ret i64 %error
unless:
  %slot = call i64 @word(ptr %instruction, i64 2)
  %offset = call i64 @word(ptr %instruction, i64 3)
  %base = call ptr @pointer(ptr %slots, i64 %slot)
  %flag.at = getelementptr i8, ptr %base, i64 %offset
  %flag = load i8, ptr %flag.at
  %false = icmp eq i8 %flag, 0
  %following = add i64 %at, 4
  %chosen = select i1 %false, i64 %operand, i64 %following
  br label %count
leave:
  ret i64 %at
}
