// Command generate rewrites the files that come from the table of metrics.
// Run it from the repository's root, as `make generate` does.
package main

import (
	"fmt"
	"os"

	"example.com/relay/internal/telemetry"
)

func main() {
	for _, file := range telemetry.GeneratedFiles() {
		if err := os.WriteFile(file.Path, []byte(file.Content), 0o644); err != nil { //nolint:gosec // source files
			fmt.Fprintln(os.Stderr, "generate:", err)
			os.Exit(1)
		}
	}
}
