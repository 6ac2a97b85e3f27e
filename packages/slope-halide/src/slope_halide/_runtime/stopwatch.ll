; Two functions that a profiled plan calls like kernels. The first array of each is a
; record of int64: nanoseconds, and then a count of laps or a function to time.

define internal ptr @array(ptr %arguments, i64 %number) {
  %buffer.at = getelementptr ptr, ptr %arguments, i64 %number
  %buffer = load ptr, ptr %buffer.at
  %host.at = getelementptr ptr, ptr %buffer, i64 2
  %host = load ptr, ptr %host.at
  ret ptr %host
}

; Adds the time since the last lap, which the second array holds, to the record.
define i32 @slope_lap(ptr %arguments) {
  %record = call ptr @array(ptr %arguments, i64 2)
  %last.at = call ptr @array(ptr %arguments, i64 3)
  %laps = getelementptr i64, ptr %record, i64 1
  %last = load i64, ptr %last.at
  %now = call i64 @now()
  store i64 %now, ptr %last.at
  %time = sub i64 %now, %last
  atomicrmw add ptr %record, i64 %time monotonic
  atomicrmw add ptr %laps, i64 1 monotonic
  ret i32 0
}

; Calls the record's function on the other arguments, and adds the time that it takes.
define i32 @slope_timed(ptr %arguments) {
  %record = call ptr @array(ptr %arguments, i64 2)
  %function.at = getelementptr i64, ptr %record, i64 1
  %function = load ptr, ptr %function.at
  %start_and_count = load [2 x ptr], ptr %arguments
  %others = getelementptr ptr, ptr %arguments, i64 1
  store [2 x ptr] %start_and_count, ptr %others
  %before = call i64 @now()
  %status = call i32 %function(ptr %others)
  %after = call i64 @now()
  %time = sub i64 %after, %before
  atomicrmw add ptr %record, i64 %time monotonic
  ret i32 %status
}
