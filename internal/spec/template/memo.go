package template

import (
	"bytes"
	"context"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/berth-scheduler/berth/internal/base/keylock"
)

// keepRendering is how long a rendering waits for the other tasks that the same change has woken.
const keepRendering = time.Second

// mayVary finds the functions whose result can differ between two calls, such as a random password.
// It takes in all of Sprig, so that a new version of that cannot add one unnoticed.
var mayVary = regexp.MustCompile(`sprig_|timestamp|sockaddr`)

// Memo renders once for the tasks that have the same template and the same data. A task gets another's
// result only if its own Source gives the same answers to the same questions. The zero value is ready for use.
type Memo struct {
	rendering keylock.Locks[memoKey]
	latest    sync.Map // of *transcript, by memoKey
}

// memoKey is a Template that can be compared.
type memoKey struct {
	name, text, leftDelim, rightDelim, namespace, denied string
	errorOnMissingKey                                    bool
}

// transcript is a rendering, and all that it depends on.
type transcript struct {
	questions []question
	answers   []answer
	result    Result
}

// Render is Template.Render. The result is not to be changed.
func (m *Memo) Render(ctx context.Context, t Template, source Source) (Result, error) {
	if mayVary.MatchString(t.Text) {
		return t.Render(ctx, source)
	}
	key := memoKey{t.Name, t.Text, t.LeftDelim, t.RightDelim, t.Namespace, strings.Join(t.Denied, " "), t.ErrorOnMissingKey}
	unlock, err := m.rendering.Lock(ctx, key)
	if err != nil {
		return Result{}, err
	}
	if stored, ok := m.latest.Load(key); ok {
		last := stored.(*transcript)
		differing, same := last.replay(source)
		if same {
			unlock()
			return last.result, nil
		}
		if differing.Env != "" || differing.File != "" { // the result is this task's own, so nobody should wait for it
			unlock()
			return t.Render(ctx, source)
		}
	}
	defer unlock()
	next := new(transcript)
	next.result, err = t.run(ctx, func(q question) answer {
		a := q.put(source)
		next.questions = append(next.questions, q)
		next.answers = append(next.answers, a)
		return a
	})
	if err == nil {
		m.latest.Store(key, next)
		time.AfterFunc(keepRendering, func() { m.latest.CompareAndDelete(key, next) })
	}
	return next.result, err
}

// replay stops at the first answer that differs, so it asks nothing that a rendering would not.
func (t *transcript) replay(source Source) (differing question, same bool) {
	for i, q := range t.questions {
		now, then := q.put(source), t.answers[i]
		if now.Absent != then.Absent || now.Error != then.Error || (now.Body == nil) != (then.Body == nil) || !bytes.Equal(now.Body, then.Body) {
			return q, false
		}
	}
	return question{}, true
}
