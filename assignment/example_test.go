package assignment_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"example.com/relay/assignment"
)

// A program of your own can drain a region. The fleet's directors move the hosts.
func ExampleConnect() {
	ctx := context.Background()
	db, err := assignment.Connect(ctx, os.Getenv("RELAY_DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()

	store := assignment.NewStore(db, assignment.Config{})
	cells, err := store.Inventory(ctx)
	for _, cell := range cells {
		if err == nil && cell.Region == "asia-east2" {
			fmt.Printf("draining %s, with %d seats\n", cell.ID, cell.Reserved)
			err = store.DrainCell(ctx, assignment.Drain{Cell: cell.ID, Pace: 5 * time.Minute, Grace: time.Minute})
		}
	}
	if err != nil {
		log.Print(err)
	}
}
