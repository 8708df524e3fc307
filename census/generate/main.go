// Command generate rewrites docs/locks.md from the census. Run it from the
// module's root.
package main

import (
	"log"
	"os"

	"example.com/relay/census"
)

func main() {
	if err := os.WriteFile("docs/locks.md", []byte(census.Page()), 0o644); err != nil { //nolint:gosec // a public page
		log.Fatal(err)
	}
}
