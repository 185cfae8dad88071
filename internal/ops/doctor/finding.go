// Package doctor has the findings of `berth doctor`, and the checks that need
// nothing of the agent's. No check changes the host.
package doctor

import "fmt"

// Status says how much a finding matters.
type Status string

const (
	OK      Status = "ok"
	Skipped Status = "skipped" // it is turned off, or cannot be told
	Warning Status = "warning" // the agent runs, but some jobs will not
	Failure Status = "failure" // something that the configuration asks for cannot work
)

// Finding is the result of one check. The Message of a warning or failure says what to do.
type Finding struct {
	Check   string
	Status  Status
	Message string
}

// Report collects findings.
type Report []Finding

// Addf adds a finding.
func (r *Report) Addf(check string, status Status, format string, args ...any) {
	*r = append(*r, Finding{check, status, fmt.Sprintf(format, args...)})
}

// Check adds err with the given status or, if it is nil, that all is well.
func (r *Report) Check(check string, err error, status Status, ok string) {
	if err == nil {
		r.Addf(check, OK, "%s", ok)
	} else {
		r.Addf(check, status, "%v", err)
	}
}
