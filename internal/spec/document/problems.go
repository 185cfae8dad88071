package document

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/berth-scheduler/berth/internal/base/suggest"
)

// maxProblems bounds the answer for a file that is wrong throughout.
const maxProblems = 100

// Position is where something was written: a line of a file or, with line 0, a flag or the file as a whole.
type Position struct {
	Source string
	Line   int
}

func (p Position) String() string {
	switch {
	case p.Line == 0:
		return p.Source
	case p.Source == "":
		return "line " + strconv.Itoa(p.Line)
	}
	return p.Source + ":" + strconv.Itoa(p.Line)
}

// Errorf returns a Problem at the position.
func (p Position) Errorf(format string, args ...any) error {
	return Problem{p, fmt.Sprintf(format, args...)}
}

// Problem is a mistake with its position, if it has one.
type Problem struct {
	At      Position
	Message string
}

func (p Problem) Error() string {
	if p.At == (Position{}) {
		return p.Message
	}
	return p.At.String() + ": " + p.Message
}

// Problems collects the mistakes of a reading.
type Problems []Problem

// Addf adds a problem, unless it is a repeat or there are too many.
func (ps *Problems) Addf(at Position, format string, args ...any) {
	if len(*ps) < maxProblems {
		ps.AddError(at.Errorf(format, args...))
	}
}

// AddError is Addf for an error, which keeps its position if it is a Problem.
func (ps *Problems) AddError(err error) {
	problem, placed := errors.AsType[Problem](err)
	if !placed {
		problem.Message = err.Error()
	}
	if len(*ps) < maxProblems && !slices.Contains(*ps, problem) {
		*ps = append(*ps, problem)
	}
}

// Sorted orders the problems by file and line, and returns them.
func (ps Problems) Sorted() Problems {
	slices.SortStableFunc(ps, func(a, b Problem) int {
		return cmp.Or(cmp.Compare(a.At.Source, b.At.Source), cmp.Compare(a.At.Line, b.At.Line))
	})
	return ps
}

// Err returns an error with a line for each problem, or nil.
func (ps Problems) Err() error {
	var all []error
	for _, problem := range ps.Sorted() {
		all = append(all, problem)
	}
	return errors.Join(all...)
}

// DidYouMean returns the end of a message about an unknown name: a suggestion, or else otherwise.
func DidYouMean(typed string, known []string, otherwise string) string {
	if meant := suggest.Closest(typed, known); meant != "" {
		return fmt.Sprintf(": did you mean %q?", meant)
	}
	return otherwise
}
