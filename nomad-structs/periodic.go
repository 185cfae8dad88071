package structs

import (
	"cmp"
	"strings"
	"time"

	"github.com/hashicorp/cronexpr"
)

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

func (p *PeriodicConfig) validate(v *validator) {
	if !v.job.isBatch() {
		v.reportf(p, `only batch and sysbatch jobs can be periodic, and this is a %s job: set type = "batch"`, v.job.Type)
	}
	switch {
	case p.Spec == "" && len(p.Specs) == 0:
		v.reportf(p, `the periodic block has no schedule: add one, such as crons = ["0 3 * * *"]`)
	case p.Spec != "" && len(p.Specs) > 0:
		v.reportf(&p.Spec, "cron and crons exclude each other: move the schedule to crons")
	case p.Spec != "":
		validateCron(v, &p.Spec)
	}
	for i := range p.Specs {
		validateCron(v, &p.Specs[i])
	}
	if _, err := time.LoadLocation(p.TimeZone); err != nil {
		v.reportf(&p.TimeZone, `%q is not a time zone, such as "Europe/Berlin"`, p.TimeZone)
	}
}

func validateCron(v *validator, spec *string) {
	if _, err := cronexpr.Parse(*spec); err != nil {
		v.reportf(spec, "%q is not a cron expression (minute, hour, day of month, month, day of week): %s",
			*spec, strings.TrimSpace(err.Error()))
	}
}
