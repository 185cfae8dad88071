package client

import (
	"time"

	"github.com/berth-scheduler/berth/client/internal/alloc/render"
)

// TemplatePolicy is what a node asks of all templates.
type TemplatePolicy struct {
	// Denied lists the functions that fail, by name or by a pattern such as sprig_*.
	Denied []string
	// Wait is for a template that has none, and Bounds limit that of one that has.
	Wait, Bounds TemplateWait
}

// TemplateWait has a changed file written once its content has held for Min, and after Max at the latest. Zero is unset.
type TemplateWait struct{ Min, Max time.Duration }

func (p TemplatePolicy) forRenderer() render.Policy {
	return render.Policy{Denied: p.Denied, Wait: render.Wait(p.Wait), Bounds: render.Wait(p.Bounds)}
}
