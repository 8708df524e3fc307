package main

import (
	"encoding/json"

	"example.com/relay/internal/display"
)

type outputFlags struct {
	JSON bool `name:"json" help:"Print JSON."`
}

// show prints value as JSON if that was asked for, and otherwise calls text.
func show[T any](con *console, output outputFlags, value T, text func(T)) error {
	if !output.JSON {
		text(value)
		return nil
	}
	data, err := json.MarshalIndent(value, "", "  ")
	if err == nil {
		_, err = con.out.Write(append(display.JSON(data), '\n'))
	}
	return err
}
