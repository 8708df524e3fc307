package assignment

import "time"

// LookupsPerFlight is the most hosts that share a lookup.
const LookupsPerFlight = lookupsPerFlight

// SetLookupPatience sets how long a lookup waits for its turn.
func (s *Store) SetLookupPatience(d time.Duration) { s.lookups.patience = d }

// Gathering returns how many hosts wait for the next lookup.
func (s *Store) Gathering() int {
	s.lookups.mu.Lock()
	defer s.lookups.mu.Unlock()
	if s.lookups.gathering == nil {
		return 0
	}
	return len(s.lookups.gathering.hosts)
}
