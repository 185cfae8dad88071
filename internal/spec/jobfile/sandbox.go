package jobfile

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/berth-scheduler/berth/internal/base/sandbox"
)

var evaluations = sandbox.Kind[Input, evaluated, sandbox.Nothing, sandbox.Nothing]{
	Name: "job-file", Do: evaluate, Children: 4,
	Limits: sandbox.Limits{Memory: 512 << 20, Output: 64 << 20, CPU: 10 * time.Second},
}

func init() { evaluations.Serve() }

// evaluated is a File on its way to the parent.
type evaluated struct {
	// JSON has the exported fields. Unlike gob, it tells what is unset from what is zero or empty.
	JSON     []byte
	Lines    positions
	Warnings []string
}

// Parse reads a job file in a sandbox. Its error has one line, FILE:LINE: cause, for each
// mistake, unless it is a sandbox.ErrInterrupted or that of ctx.
func Parse(ctx context.Context, in Input) (*File, error) { return ParseFor(ctx, "", in) }

// ParseFor is Parse for one of several callers. A sandbox may read a caller's next files too, but never another's.
func ParseFor(ctx context.Context, caller string, in Input) (*File, error) {
	in.Filename = cmp.Or(in.Filename, "input.hcl")
	call := sandbox.Call[Input, sandbox.Nothing, sandbox.Nothing]{Tenant: caller, Input: in, Elapsed: time.Minute}
	if in.AllowFS || len(in.VarFiles) > 0 {
		// A file may be a pipe that waits for the user.
		call.Elapsed = 0
		call.Place = &sandbox.Place{AsCaller: true, Env: []string{"HOME=" + os.Getenv("HOME"), "PWD=" + os.Getenv("PWD")}}
	}
	result, err := evaluations.Run(ctx, call)
	if limit, ok := errors.AsType[*sandbox.LimitError](err); ok {
		at := cmp.Or(limit.At, in.Filename)
		return nil, fmt.Errorf("%s: the job file %s: use fewer or smaller loops, values and files", at, limit.Excess)
	} else if errors.Is(err, sandbox.ErrInterrupted) {
		return nil, fmt.Errorf("%s: cannot read the job file: %w", in.Filename, err)
	} else if err != nil {
		return nil, err
	}
	file := &File{name: in.Filename, lines: result.Lines, warnings: result.Warnings}
	decoder := json.NewDecoder(bytes.NewReader(result.JSON))
	decoder.UseNumber()
	if err := decoder.Decode(file); err != nil {
		return nil, fmt.Errorf("%s: %w", in.Filename, err)
	}
	for _, group := range file.Job.TaskGroups {
		for _, task := range group.Tasks {
			restoreNumbers(task.Config)
		}
	}
	return file, nil
}

func evaluate(in Input, parent sandbox.Parent[sandbox.Nothing, sandbox.Nothing]) (evaluated, error) {
	file, err := parseHere(in, parent.Mark)
	if err != nil {
		return evaluated{}, err
	}
	parent.Mark("")
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	err = encoder.Encode(file)
	return evaluated{text.Bytes(), file.lines, file.warnings}, err
}

// restoreNumbers gives decoded JSON the types of plainValue. It changes lists and maps in place.
func restoreNumbers(value any) any {
	switch value := value.(type) {
	case json.Number:
		if whole, err := value.Int64(); err == nil {
			return whole
		}
		fraction, _ := value.Float64() // it was one
		return fraction
	case []any:
		for i, item := range value {
			value[i] = restoreNumbers(item)
		}
	case map[string]any:
		for key, item := range value {
			value[key] = restoreNumbers(item)
		}
	}
	return value
}
