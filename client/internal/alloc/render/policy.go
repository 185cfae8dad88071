package render

import (
	"cmp"
	"time"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Policy is what a node asks of all templates.
type Policy struct {
	// Denied lists functions, by name or pattern.
	Denied []string
	// Wait is for a template that has none, and Bounds limit that of one that has.
	Wait, Bounds Wait
}

// Wait has a changed file written once its content has held for Min, and after Max at the latest. Zero is unset.
type Wait struct{ Min, Max time.Duration }

func (p Policy) waitFor(spec *structs.Template) Wait {
	own := spec.Wait
	if own == nil || own.Min == nil {
		return Wait{p.Wait.Min, cmp.Or(p.Wait.Max, 4*p.Wait.Min)}
	}
	wait := Wait{*own.Min, 4 * *own.Min}
	if own.Max != nil {
		wait.Max = *own.Max
	}
	wait = Wait{max(wait.Min, p.Bounds.Min), max(wait.Max, p.Bounds.Min)}
	if p.Bounds.Max > 0 {
		wait = Wait{min(wait.Min, p.Bounds.Max), min(wait.Max, p.Bounds.Max)}
	}
	return wait
}
