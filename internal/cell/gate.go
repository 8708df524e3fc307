package cell

import "sync"

// gate counts open sockets against the hard cap, and lets Run wait for them.
type gate struct {
	mu       sync.Mutex
	serving  bool
	sockets  int
	promised int // places kept for the data sockets of devices being accepted
	owners   sync.WaitGroup
}

// enter takes a place for a socket and promises as many more, unless that would
// pass limit.
func (g *gate) enter(limit, promise int) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case !g.serving:
		return errNotServing
	case g.sockets+g.promised+1+promise > limit:
		return errFull
	}
	g.sockets++
	g.promised += promise
	g.owners.Add(1)
	return nil
}

func (g *gate) leave() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.sockets--
	g.owners.Done()
}

func (g *gate) withdrawPromise() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.promised--
}

func (g *gate) count() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.sockets
}

// spawn runs work that Run must wait for, unless the gate has shut.
func (g *gate) spawn(work func()) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.serving {
		g.owners.Go(work)
	}
	return g.serving
}

func (g *gate) setServing(serving bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.serving = serving
}

func (g *gate) isServing() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.serving
}
