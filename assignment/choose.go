package assignment

import (
	"iter"
	"math/rand/v2"
	"slices"
)

// Admits reports whether the cell would take a placement.
func (c Cell) Admits() bool {
	return c.Healthy() && c.Admission == General && c.HasSeat() && c.HasHeadroom()
}

// candidates yields the cells that admit a host, best first: those in region,
// then in its fall-back order, then the rest.
func (s *Store) candidates(inv Inventory, region string) iter.Seq[Cell] {
	order := append([]string{region}, s.cfg.Fallbacks[region]...)
	return func(yield func(Cell) bool) {
		for tier := range len(order) + 1 {
			var cells []*Cell
			for i := range inv {
				rank := slices.Index(order, inv[i].Region)
				if (rank == tier || rank < 0 && tier == len(order)) && inv[i].Admits() {
					cells = append(cells, &inv[i])
				}
			}
			for len(cells) > 0 {
				i := lessLoadedOfTwo(cells)
				if !yield(*cells[i]) {
					return
				}
				cells = slices.Delete(cells, i, i+1)
			}
		}
	}
}

// lessLoadedOfTwo draws with replacement: the least loaded cell must not win
// every time, or it would absorb a whole wave before the snapshot is read again.
func lessLoadedOfTwo(cells []*Cell) int {
	i, j := rand.IntN(len(cells)), rand.IntN(len(cells)) //nolint:gosec // spreads load, guards nothing
	if cells[j].Reserved*cells[i].Capacity < cells[i].Reserved*cells[j].Capacity {
		return j
	}
	return i
}

// shortage names why no cell of inv, or of one region of it, takes a host.
func shortage(inv Inventory, region string) error {
	cause := ErrNoLiveCell
	for _, c := range inv {
		switch {
		case !c.Healthy() || region != "" && c.Region != region:
		case c.Admission == General && c.HasSeat() && !c.HasHeadroom():
			return ErrHeadroomExhausted
		default:
			cause = ErrCapacityExhausted
		}
	}
	return cause
}
