; Runs a plan with a team of OpenMP's threads as guests, while the pool's own workers stay idle.

; What tells a thread its number; `slope_run`'s arguments, of which the last becomes its result; and
; whether it has returned.
%Visit = type { ptr, ptr, ptr, i64, i32 }

; The first member runs the plan. The others help with each job until it has done.
define internal void @as_member(ptr %visit) {
entry:
  %number = load ptr, ptr %visit
  %id = call i32 %number()
  %over = getelementptr %Visit, ptr %visit, i32 0, i32 4
  %leads = icmp eq i32 %id, 0
  br i1 %leads, label %lead, label %poll
lead:
  %plan.at = getelementptr %Visit, ptr %visit, i32 0, i32 1
  %slots.at = getelementptr %Visit, ptr %visit, i32 0, i32 2
  %place = getelementptr %Visit, ptr %visit, i32 0, i32 3
  %plan = load ptr, ptr %plan.at
  %slots = load ptr, ptr %slots.at
  %first = load i64, ptr %place
  %result = call i64 @slope_run(ptr %plan, ptr %slots, i64 %first)
  store i64 %result, ptr %place
  store atomic i32 1, ptr %over release, align 4
  br label %done
poll:
  %seen = phi i32 [ 0, %entry ], [ %seen, %wait ], [ %now, %changed ]
  %turn = phi i32 [ 0, %entry ], [ %turn.next, %wait ], [ 0, %changed ]
  %now = load atomic i32, ptr @epoch seq_cst, align 4
  %same = icmp eq i32 %now, %seen
  br i1 %same, label %idle, label %changed
changed:
  call void @join(i32 %id, i32 %now, i32 1)
  br label %poll
idle:
  %flag = load atomic i32, ptr %over acquire, align 4
  %running = icmp eq i32 %flag, 0
  br i1 %running, label %wait, label %done
wait:
  call void @relax(i32 %turn)
  %turn.next = add i32 %turn, 1
  br label %poll
done:
  ret void
}

; As `slope_run`. There is one team at a time, since a thread's number picks its scratch memory.
define i64 @slope_run_with(ptr %parallel, ptr %number, i32 %size, ptr %plan, ptr %slots, i64 %first) {
entry:
  %visit = alloca %Visit
  %was = atomicrmw xchg ptr @guests, i32 1 seq_cst
  %free = icmp eq i32 %was, 0
  br i1 %free, label %together, label %alone
alone:
  %own = call i64 @slope_run(ptr %plan, ptr %slots, i64 %first)
  ret i64 %own
together:
  %visit.0 = insertvalue %Visit zeroinitializer, ptr %number, 0
  %visit.1 = insertvalue %Visit %visit.0, ptr %plan, 1
  %visit.2 = insertvalue %Visit %visit.1, ptr %slots, 2
  %visit.3 = insertvalue %Visit %visit.2, i64 %first, 3
  store %Visit %visit.3, ptr %visit
  call void %parallel(ptr @as_member, ptr %visit, i32 %size, i32 0)
  store atomic i32 0, ptr @guests seq_cst, align 4
  %place = getelementptr %Visit, ptr %visit, i32 0, i32 3
  %result = load i64, ptr %place
  ret i64 %result
}
