// Package cron works out when a schedule fires. It reads no clock and no
// database, so processes with the same zone data agree on every tick.
//
// # Expressions
//
// A schedule is one of:
//
//   - Five cron fields: minute, hour, day of month, month and day of week, with
//     lists, ranges, steps, and names in full or of three letters or more. Sunday
//     is 0 or 7. When both day fields are restricted, by a step such as */2 too, a
//     day that matches either one fires; see [Spec.Warning].
//   - @hourly, @daily, @midnight, @weekly, @monthly, @yearly or @annually.
//   - "@every" and a duration of a second or more, such as "@every 1h30m". It
//     fires at the multiples of that duration since the Unix epoch, whatever the
//     zone and whenever the schedule was made. "1d" is 24 hours and "1w" is 168.
//
// # Clock changes
//
// An expression that names its hours follows the wall clock, so a job at a
// fixed hour runs once a day:
//
//   - A wall time that is skipped fires at the first instant after the gap. When
//     02:00 becomes 03:00, "30 2 * * *" fires at 03:00. Ticks that land on the
//     same instant are one tick.
//   - A wall time that repeats fires at its first occurrence only.
//
// An expression whose hour field covers all 24 hours, however it is written,
// follows real time. It fires in both copies of a repeated hour, and nothing is
// added for a gap.
package cron
