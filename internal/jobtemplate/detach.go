package jobtemplate

import (
	"context"
	"fmt"
	"sync"
)

// detach returns what run does, or an error once ctx has ended: a slow function
// cannot be interrupted, and must not keep its task from being stopped. The source
// is not used after that.
func detach(ctx context.Context, source Source, run func(Source) (Result, error)) (Result, error) {
	lent := &loan{ctx: ctx, source: source}
	var result Result
	done := make(chan error, 1)
	go func() {
		var err error
		defer func() {
			if cause := recover(); cause != nil {
				err = fmt.Errorf("the template could not be run: %v", cause)
			}
			done <- err
		}()
		result, err = run(lent)
	}()
	select {
	case err := <-done:
		return result, err
	case <-ctx.Done():
		lent.inUse.Lock()
		defer lent.inUse.Unlock()
		return Result{}, context.Cause(ctx)
	}
}

// loan is a Source until its context ends.
type loan struct {
	ctx    context.Context
	source Source
	inUse  sync.Mutex
}

func (l *loan) use(read func() ([]byte, error)) ([]byte, error) {
	l.inUse.Lock()
	defer l.inUse.Unlock()
	if err := l.ctx.Err(); err != nil {
		return nil, err
	}
	return read()
}

func (l *loan) Env(name string) (value string, set bool) {
	l.inUse.Lock()
	defer l.inUse.Unlock()
	if l.ctx.Err() != nil {
		return "", false
	}
	return l.source.Env(name)
}

func (l *loan) File(path string) ([]byte, error) {
	return l.use(func() ([]byte, error) { return l.source.File(path) })
}

func (l *loan) Get(query Query) ([]byte, error) {
	return l.use(func() ([]byte, error) { return l.source.Get(query) })
}
