// Package session keeps each host's state on a cell: its generation, control,
// connections, seat claim and idle fence. It opens no socket and runs no SQL.
//
// A session is active while it has a control and orphaned while it has none. It
// is drain-only once its JWT has expired or it has been told to leave.
//
// Invariants:
//
//   - One mutex guards the whole [Table], and no I/O happens under it. Messages
//     for a host are queued under the mutex, so they leave in the order in which
//     the state changed.
//   - A session changes only after a valid proof. Seat claims for one host run
//     one at a time, and each takes a higher number than the last.
//   - Epochs decide: a session, or a claim in flight, yields to any higher epoch.
//   - A fence rises only over an idle host, and no client work starts under it.
//   - No conn-open or drain precedes a control's first pong, and no conn-open
//     follows a drain: either would make an app drop its control.
//   - An idle session owns one timer and no goroutine.
package session
