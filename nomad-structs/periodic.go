package structs

import (
	"cmp"
	"errors"
	"time"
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

// Next returns the first time of a valid schedule after the given one, in the
// schedule's zone. It is zero if there is none, or if the schedule is disabled.
func (p *PeriodicConfig) Next(after time.Time) (next time.Time) {
	zone, err := time.LoadLocation(p.TimeZone)
	if err != nil || p.Enabled != nil && !*p.Enabled {
		return next
	}
	for _, spec := range append([]string{p.Spec}, p.Specs...) {
		schedule, err := parseCron(spec)
		if err != nil { // of cron and crons, one is empty
			continue
		}
		if at := schedule.next(after.In(zone)); at.After(after) && (next.IsZero() || at.Before(next)) {
			next = at
		}
	}
	return next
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
		if !validateCron(v, &p.Specs[i]) {
			break // to find that one matches nothing can take half a second
		}
	}
	if _, err := time.LoadLocation(p.TimeZone); err != nil || p.TimeZone == "Local" { // which would depend on the server that leads
		v.reportf(&p.TimeZone, `%q is not a time zone, such as "Europe/Berlin"`, p.TimeZone)
	}
}

func validateCron(v *validator, spec *string) (valid bool) {
	schedule, err := parseCron(*spec)
	if err != nil {
		v.reportf(spec, "%q is not a cron expression (minute, hour, day of month, month, day of week): %v", *spec, err)
		return false
	}
	err = checkCronTerms(*spec)
	switch never := schedule.next(time.Unix(0, 0).UTC()).IsZero(); {
	case never:
		v.reportf(spec, "no time matches %q: %v", *spec, cmp.Or(err, errors.New("check its date")))
	case err != nil:
		v.reportf(spec, "%q would not run as it is written: %v", *spec, err)
	default:
		return true
	}
	return false
}
