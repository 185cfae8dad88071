package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/berth-scheduler/berth/client/internal/driver"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func (s *Spec) probeScript(ctx context.Context) (Result, error) {
	executor, ok := s.Driver.(driver.Executor)
	if s.Driver == nil {
		return Result{}, errors.New("the script's task is not running")
	} else if !ok {
		return Result{}, errors.New("the task's driver cannot run a script: use an http or tcp check")
	}
	var output head
	code, err := executor.Exec(ctx, s.RunID, &driver.Command{Args: append([]string{s.Command}, s.Args...), Stdout: &output, Stderr: &output})
	// A script that was killed for its timeout has an exit code too.
	err = cmp.Or(err, ctx.Err())
	if err != nil {
		return Result{}, err
	}
	result := Result{Status: structs.ServiceCritical, Output: strings.TrimSuffix(fmt.Sprintf("exit code %d: %s", code, output.String()), ": ")}
	switch code {
	case 0:
		result.Status = structs.ServicePassing
	case 1:
		result.Status = structs.ServiceWarning
	}
	return result, nil
}

// head keeps the start of what is written to it.
type head struct {
	mu   sync.Mutex
	kept []byte
}

func (h *head) Write(data []byte) (int, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.kept = append(h.kept, data[:min(len(data), maxOutput-len(h.kept))]...)
	return len(data), nil
}

func (h *head) String() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return strings.TrimSpace(string(h.kept))
}
