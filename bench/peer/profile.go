//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/berth-scheduler/berth/bench/internal/rig"
)

// profile saves one CPU profile after another until stop is called, and then
// a heap profile. `go tool pprof PREFIX-cpu-*` merges the former.
func profile(ctx context.Context, api rig.API, prefix string) (stop func()) {
	save := func(path, name string) bool {
		r, err := api.Get(ctx, "/debug/pprof/"+path, nil)
		if err == nil {
			err = errors.Join(os.MkdirAll(filepath.Dir(prefix), 0o755), os.WriteFile(prefix+name, r.Body, 0o644))
		}
		if err != nil {
			log.Printf("profile: %v", err)
		}
		return err == nil
	}
	var stopped atomic.Bool
	finished := make(chan struct{})
	go func() {
		defer close(finished)
		for i := 0; !stopped.Load() && save("profile?seconds=10", fmt.Sprintf("-cpu-%03d.pprof", i)); i++ {
		}
	}()
	return func() {
		stopped.Store(true)
		<-finished
		save("heap?gc=1", "-heap.pprof")
	}
}
