// Berth is a cluster scheduler that reserves everything a workload needs,
// networks included, together with its placement.
package main

import (
	"context"
	"os"

	"github.com/berth-scheduler/berth/command"
)

func main() {
	os.Exit(command.Run(context.Background(), os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
