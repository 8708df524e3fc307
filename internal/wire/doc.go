// Package wire is the protocol that hosts and devices speak to the relay: its
// messages, scalars, codes, limits and the host's key proof. It does no I/O.
//
// Invariants:
//
//   - [Encode] writes exactly the keys that the protocol lists. The apps fail a
//     whole message on an extra key, a missing key or a null.
//   - What the relay reads is parsed leniently: unknown keys are ignored. What a
//     client reads is parsed strictly. Both match keys by exact case.
//   - Every value that a parser returns has been validated. Its strings are
//     within their limits, are valid UTF-8 and hold no NUL, so PostgreSQL can
//     store them.
//   - Errors name the offending key but never quote a value, which may be a
//     secret.
package wire
