// Package census lists every statement that locks or writes a cell, admission,
// control or worker row, and checks that list against the source.
//
// These rows are shared by the whole fleet, so the check also enforces their rules:
//
//   - The order is control, worker, host rows, cell.
//   - A transaction locks at most one cell's rows, in its last statement, and
//     the hold is sampled under a site.
//   - Background work never waits for one of them.
//
// After changing [Entries], run `make generate` to rewrite docs/locks.md.
package census

import (
	"strings"

	"example.com/relay/holdsamples"
)

// Rows is a set of the shared rows.
type Rows uint8

// The shared rows, in lock order.
const (
	Control   Rows = 1 << iota // relay_rehome_control
	Worker                     // relay_rehome_worker
	Cell                       // one row of relay_cells
	Admission                  // one row of relay_cell_admission

	cellRows = Cell | Admission
)

var tables = map[string]Rows{
	"relay_rehome_control": Control, "relay_rehome_worker": Worker, "relay_cells": Cell, "relay_cell_admission": Admission,
}

func (r Rows) String() string {
	var names []string
	for i, name := range []string{"control", "worker", "cell", "admission"} {
		if r&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return strings.Join(names, ", ")
}

// Wait says what a statement does when another transaction has its row.
type Wait string

// The wait modes.
const (
	Waits  Wait = "waits"        // up to the lock timeout
	NoWait Wait = "NOWAIT"       // fails at once
	Held   Wait = "already held" // an earlier statement took the lock
)

// Place is where a statement stands in its transaction.
type Place string

// The places.
const (
	Only   Place = "only"
	First  Place = "first"
	Middle Place = "middle"
	Last   Place = "last"
)

// Reach says who runs a statement.
type Reach string

// Request covers the Request and Placement lanes of the pool, and Background the rest.
const (
	Request    Reach = "request"
	Background Reach = "background"
	Migration  Reach = "migration"
)

// Entry is one statement in one transaction.
type Entry struct {
	// Flight names the transaction, as it appears in pg_stat_activity.
	Flight string
	// Statement is the Go constant that holds the SQL, or the migration's file.
	Statement string
	// Site labels the hold samples of a statement that locks a cell's row.
	Site    holdsamples.Site
	Rows    Rows
	Wait    Wait
	Place   Place
	Reach   Reach
	Purpose string
}

// Entries returns the census.
func Entries() []Entry {
	const both = Cell | Admission
	return []Entry{
		{"place-host", "assignment.reserveSQL", holdsamples.Placement, both, Waits, Last, Request, "reserve a seat for a host that asks a director"},
		{"claim-seat", "assignment.reserveSQL", holdsamples.SeatClaim, both, Waits, Last, Request, "reserve again for a control whose seat has lapsed"},
		{"start-move", "assignment.reserveNowaitSQL", holdsamples.MoveTargetRow, both, NoWait, Last, Background, "reserve the target of a drain or manual move"},
		{"free-seats", "assignment.unreserveSQL", holdsamples.SeatRelease, Cell, NoWait, Last, Background, "give back a batch of seats"},

		{"rehome-commit", "rehome.lockControlSQL", "", Control, NoWait, First, Background, "let one rehome commit at a time"},
		{"rehome-commit", "rehome.lockWorkerSQL", "", Worker, NoWait, Middle, Background, "take the rate budget"},
		{"rehome-commit", "rehome.spendBudgetSQL", "", Worker, Held, Middle, Background, "set the next dispatch time"},
		{"rehome-commit", "assignment.reserveNowaitSQL", holdsamples.RehomeTargetRow, both, NoWait, Last, Background, "reserve the target of a rehome"},
		{"count-rehome-dispatch", "rehome.lockWorkerSQL", "", Worker, NoWait, First, Background, "take the failure count"},
		{"count-rehome-dispatch", "rehome.countFailureSQL", "", Worker, Held, Last, Background, "count a failure, and pause on the third"},
		{"set-rehome-control", "rehome.setControlSQL", "", Control, Waits, Only, Request, "change rehome's settings"},

		{"register-cell", "assignment.registerCellSQL", holdsamples.Registration, both, Waits, Last, Request, "add or update a cell as it starts"},
		{"change-admission", "assignment.writeAdmissionSQL", holdsamples.Admission, Admission, Waits, Last, Request, "change a cell's admission, drain it or hold it"},
		{"change-cell", "assignment.changeCellSQL", holdsamples.Resize, Cell, Waits, Last, Request, "resize, disable or enable a cell"},
		{"remove-cell", "assignment.removeCellSQL", holdsamples.Removal, both, Waits, Last, Request, "forget a cell that has stopped"},

		{"migrate", "0001_fleet.sql", "", Control | Worker, Waits, Only, Migration, "create the two rows"},
	}
}
