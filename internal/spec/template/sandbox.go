package template

import (
	"context"
	"errors"
	"io/fs"
	"time"

	"github.com/berth-scheduler/berth/internal/base/sandbox"
)

const (
	// shortText is the most that Check parses without a child, in all of a job's templates.
	shortText = 16 << 10
	// parserCost is what each template counts for besides, in bytes of text.
	parserCost = 512
)

var (
	limits = sandbox.Limits{Memory: 256 << 20, Output: MaxSize + 4<<20, CPU: 2 * time.Second, Elapsed: 30 * time.Second}

	renderings = sandbox.Kind[Template, Result, question, answer]{Name: "template", Limits: limits, Children: 4,
		Do: func(t Template, parent sandbox.Parent[question, answer]) (Result, error) {
			return t.render(remote{parent.Ask, map[question]answer{}})
		}}
	checks = sandbox.Kind[[]Template, []string, sandbox.Nothing, sandbox.Nothing]{Name: "template-check", Limits: limits, Children: 4,
		Do: func(templates []Template, _ sandbox.Parent[sandbox.Nothing, sandbox.Nothing]) ([]string, error) {
			return faultsOf(templates), nil
		}}
)

func init() {
	renderings.Serve()
	checks.Serve()
}

// Check says for each of one job's templates why it does not parse, or calls a function that
// Berth lacks, or else "". They share one sandbox's limits, and err says that they are beyond those.
func Check(templates []Template) (faults []string, err error) {
	cost := 0
	for _, t := range templates {
		cost += len(t.Text) + parserCost
	}
	if cost <= shortText {
		return faultsOf(templates), nil
	}
	call := sandbox.Call[[]Template, sandbox.Nothing, sandbox.Nothing]{Tenant: templates[0].Namespace, Input: templates}
	return checks.Run(context.Background(), call)
}

// KeepSpare is for a program that renders. It takes the start of a process out of a namespace's first rendering.
func KeepSpare() { renderings.KeepSpare() }

// Render runs the template in a sandbox, until it ends or ctx does. Its errors quote no variable's value.
func (t Template) Render(ctx context.Context, source Source) (Result, error) {
	return t.run(ctx, func(q question) answer { return q.put(source) })
}

func (t Template) run(ctx context.Context, respond func(question) answer) (Result, error) {
	return renderings.Run(ctx, sandbox.Call[Template, question, answer]{Tenant: t.Namespace, Input: t, Answer: respond})
}

// question is a call of a Source: of Env or File if that is set, and otherwise of Get.
type question struct {
	Env, File string
	Query     Query
}

type answer struct {
	Body   []byte
	Absent bool // the variable is not set, or the file does not exist
	Error  string
}

func (q question) put(source Source) (a answer) {
	var err error
	switch {
	case q.Env != "":
		value, set := source.Env(q.Env)
		return answer{Body: []byte(value), Absent: !set}
	case q.File != "":
		a.Body, err = source.File(q.File)
		a.Absent = errors.Is(err, fs.ErrNotExist)
	default:
		a.Body, err = source.Get(q.Query)
	}
	if err != nil {
		a.Error = err.Error()
	}
	return a
}

// remote is the parent's Source. It asks for each thing once, also in a loop.
type remote struct {
	ask   func(question) answer
	known map[question]answer
}

func (r remote) read(q question) ([]byte, error) {
	a, known := r.known[q]
	if !known {
		a = r.ask(q)
		r.known[q] = a
	}
	switch {
	case a.Absent:
		return nil, fs.ErrNotExist
	case a.Error != "":
		return a.Body, errors.New(a.Error)
	}
	return a.Body, nil
}

func (r remote) Env(name string) (string, bool) {
	if name == "" {
		return "", false
	}
	value, err := r.read(question{Env: name})
	return string(value), err == nil
}

func (r remote) File(path string) ([]byte, error) { return r.read(question{File: path}) }
func (r remote) Get(query Query) ([]byte, error)  { return r.read(question{Query: query}) }
