// Hello is the web server that the example jobs run. It listens on the port
// labelled http, and answers with the allocation's name and address.
package main

import (
	"cmp"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"time"
)

func main() {
	// An allocation on the host's network has no address of its own.
	address := cmp.Or(os.Getenv("NOMAD_ALLOC_ADDR_http"), os.Getenv("NOMAD_ADDR_http"), "127.0.0.1:8080")
	listener, err := net.Listen("tcp", address)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("Listening on http://%s\n", address)
	server := &http.Server{
		ReadHeaderTimeout: 10 * time.Second,
		Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprintf(w, "%s from %s at %s\n", cmp.Or(os.Getenv("GREETING"), "Hello"), os.Getenv("NOMAD_ALLOC_NAME"), address)
		}),
	}
	log.Fatal(server.Serve(listener))
}
