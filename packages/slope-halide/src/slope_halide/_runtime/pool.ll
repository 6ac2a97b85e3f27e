; The thread pool, of this process and of each export. Thread 0 is whichever has posted the job.
;
; Its owner starts the workers, and supplies a semaphore for each to sleep on.

declare i32 @sched_yield()
declare i32 @slope_sleep(ptr, i32)
declare void @slope_wake(ptr)
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)

; The next task of a thread's share and the end of that share; whether it sleeps, and on what.
%Thread = type { i32, i32, [56 x i8], i32, ptr, [48 x i8] }
; The task function, its closure, the first task's number, the first error, how many may help, and
; whether those are guests.
%Job = type { ptr, ptr, i32, i32, i32, i32 }

@threads = internal global [MOST_THREADS x %Thread] zeroinitializer, align 128
@thread_count = internal global i32 1, align 128
@usual_count = internal global i32 1 ; the threads of a parallel loop within a kernel
@taken = internal global i32 0, align 128 ; a job is running; another caller works alone
@epoch = internal global i32 0, align 128 ; odd while a job may be joined
@joined = internal global i32 0, align 128 ; workers that may be looking at the job
@guests = internal global i32 0, align 128 ; another library's threads stand in for the workers
@job = internal global %Job zeroinitializer, align 128

define void @slope_reset() {
  call void @llvm.memset.p0.i64(ptr @threads, i8 0, i64 THREAD_BYTES, i1 false)
  store i32 1, ptr @thread_count
  store i32 1, ptr @usual_count
  store i32 0, ptr @taken
  store i32 0, ptr @epoch
  store i32 0, ptr @joined
  store i32 0, ptr @guests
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

; Helps with the job of the epoch `now`, if that is still open and is for this kind of thread.
define internal void @join(i32 %id, i32 %now, i32 %guest) {
entry:
  %open = trunc i32 %now to i1
  br i1 %open, label %enter, label %done
enter:
  atomicrmw add ptr @joined, i32 1 seq_cst
  %again = load atomic i32, ptr @epoch seq_cst, align 4
  %still = icmp eq i32 %again, %now
  br i1 %still, label %look, label %leave
look:
  %kind = load i32, ptr getelementptr (%Job, ptr @job, i32 0, i32 5)
  %invited = icmp eq i32 %kind, %guest
  br i1 %invited, label %help, label %leave
help:
  call void @take_tasks(i32 %id)
  br label %leave
leave:
  atomicrmw sub ptr @joined, i32 1 seq_cst
  br label %done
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
  %seen = phi i32 [ 0, %entry ], [ %seen, %wait ], [ %now, %help ], [ %seen, %sleep ], [ %seen, %withdraw ]
  %turn = phi i32 [ 0, %entry ], [ %turn.next, %wait ], [ 0, %help ], [ 0, %sleep ], [ 0, %withdraw ]
  %now = load atomic i32, ptr @epoch seq_cst, align 4
  %same = icmp eq i32 %now, %seen
  br i1 %same, label %wait, label %changed
changed:
  %guests = load atomic i32, ptr @guests seq_cst, align 4
  %needed = icmp eq i32 %guests, 0
  br i1 %needed, label %help, label %announce
help:
  call void @join(i32 %id, i32 %now, i32 0)
  br label %poll
wait:
  call void @relax(i32 %turn)
  %turn.next = add i32 %turn, 1
  %patient = icmp ult i32 %turn, 16384
  br i1 %patient, label %poll, label %announce
announce:
  store atomic i32 1, ptr %asleep seq_cst, align 4
  %latest = load atomic i32, ptr @epoch seq_cst, align 4
  %quiet = icmp eq i32 %latest, %now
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

define internal i32 @slope_in_turn(ptr %function, i32 %first, i32 %tasks, ptr %closure) {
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

; Shares tasks between the first `count` threads. The others take the share of one that is absent.
define i32 @slope_in_parallel(i32 %count, ptr %function, i32 %first, i32 %tasks, ptr %closure) {
entry:
  %several = icmp sgt i32 %tasks, 1
  br i1 %several, label %try, label %alone
try:
  %was = atomicrmw xchg ptr @taken, i32 1 acquire
  %mine = icmp eq i32 %was, 0
  br i1 %mine, label %deal, label %alone
alone:
  %status = call i32 @slope_in_turn(ptr %function, i32 %first, i32 %tasks, ptr %closure)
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
  %job.3 = insertvalue %Job %job.2, i32 %count, 4
  %guests = load atomic i32, ptr @guests seq_cst, align 4
  %job = insertvalue %Job %job.3, i32 %guests, 5
  store %Job %job, ptr @job
  atomicrmw add ptr @epoch, i32 1 seq_cst
  %own = icmp eq i32 %guests, 0
  br i1 %own, label %rouse, label %work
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
