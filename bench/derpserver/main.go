// Command derpserver runs Tailscale's DERP server on plain TCP, as a peer for
// the benchmark. Its one argument is the address to listen on.
package main

import (
	"log"
	"net/http"
	"os"
	"time"

	"tailscale.com/derp/derpserver"
	"tailscale.com/types/key"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: derpserver ADDRESS")
	}
	server := http.Server{
		Addr:              os.Args[1],
		Handler:           derpserver.Handler(derpserver.New(key.NewNode(), log.Printf)),
		ReadHeaderTimeout: 10 * time.Second,
	}
	log.Fatal(server.ListenAndServe())
}
