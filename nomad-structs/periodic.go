package structs

import "cmp"

// PeriodicConfig starts a batch job on a schedule.
type PeriodicConfig struct {
	Enabled         *bool    `hcl:"enabled"`
	Spec            string   `hcl:"cron"`
	Specs           []string `hcl:"crons"`
	SpecType        string
	ProhibitOverlap bool   `hcl:"prohibit_overlap"`
	TimeZone        string `hcl:"time_zone"`
}

func (p *PeriodicConfig) canonicalize() {
	fill(&p.Enabled, new(true))
	p.SpecType = cmp.Or(p.SpecType, "cron")
	p.TimeZone = cmp.Or(p.TimeZone, "UTC")
}
