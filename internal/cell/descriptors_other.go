//go:build !unix

package cell

// descriptorLimit is a cautious figure for systems that state none.
func descriptorLimit() int { return 16384 }
