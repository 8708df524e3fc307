// Package cell is the process that holds sockets: it proves hosts, lets their
// devices in and splices the two. It also keeps its place in the fleet, by
// heartbeat and by following the event feed. A host's state lives in package
// session, and SQL in the stores.
//
// Invariants:
//
//   - A new control costs one round trip to the database, a device one and a
//     request one. A rebind, an attach, a splice and an idle host cost none.
//   - A fault of the server is never 401 or 4401.
//   - Every socket is refused or closed with a named cause, counted once.
//   - Every socket holds a place under the hard cap until its descriptor is
//     closed. No open socket is ever shed.
//   - An idle control has one goroutine, whose stack has done nothing but wait.
package cell
