// Berth is a cluster scheduler that reserves everything a workload needs,
// networks included, together with its placement.
package main

import (
	"context"
	"os"

	"github.com/berth-scheduler/berth/command"
	"github.com/berth-scheduler/berth/internal/cloud"
	"github.com/berth-scheduler/berth/internal/cloud/aws"
)

func main() {
	cloud.Register(cloud.AWS, aws.Open)
	os.Exit(command.Run(context.Background(), os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
