package state

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/server/state/table"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

var receipts = declare(&Table[Receipt]{
	name: "dispatch_receipts", frame: 25,
	indexes: table.Indexes[Receipt]{
		byID:  func(r *Receipt) []byte { return receiptKey(r.Parent, r.Token) },
		byJob: func(r *Receipt) []byte { return JobKey{r.Parent.Namespace, r.JobID}.key() },
	},
})

func receiptKey(parent JobKey, token string) []byte { return append(parent.key(), nameKey(token)...) }

// Receipt names the job that was dispatched with an idempotency token, for as
// long as that job exists. It is also the error of a dispatch that repeats the token.
type Receipt struct {
	Parent      JobKey
	Token       string
	JobID       string
	CreateIndex uint64
}

func (r *Receipt) Error() string {
	return fmt.Sprintf("job %q was dispatched with this token", r.JobID)
}

// Receipt returns the receipt for a token.
func (s *Snapshot) Receipt(parent JobKey, token string) *Receipt {
	return receipts.Get(s.txn, receiptKey(parent, token))
}

func dispatches(job *structs.Job) bool { return job.ParameterizedJob != nil && !job.Dispatched }

// DispatchJob makes a job from a parameterized one.
type DispatchJob struct {
	Stamp    Stamp
	Parent   JobKey
	ID       string // of the new job
	Meta     map[string]string
	Payload  []byte
	Token    string // for idempotency; may be empty
	Priority int    // 0 for the parent's
}

func (c *DispatchJob) apply(t *tx) error {
	record := t.job(c.Parent)
	if record == nil {
		return errJobNotFound
	}
	if receipt := receipts.Get(t.txn, receiptKey(c.Parent, c.Token)); receipt != nil {
		return receipt
	}
	parent := record.Job()
	if err := c.check(parent); err != nil {
		return err
	}
	if t.job(JobKey{parent.Namespace, c.ID}) != nil {
		return errkind.New(errkind.Unavailable, "the ID %q is taken: try again", c.ID)
	}
	child := *parent
	child.ID = c.ID
	child.Priority = cmp.Or(c.Priority, parent.Priority)
	child.Dispatched = true
	child.DispatchIdempotencyToken = c.Token
	if len(c.Payload) > 0 {
		child.Payload = c.Payload
	}
	if len(c.Meta) > 0 {
		child.Meta = make(map[string]string, len(parent.Meta)+len(c.Meta))
		maps.Copy(child.Meta, parent.Meta)
		maps.Copy(child.Meta, c.Meta)
	}
	if err := t.admitDerived(&child); err != nil {
		return err
	}
	t.addChild(parent, &child, structs.EvalTriggerJobRegister, c.Stamp)
	if c.Token != "" {
		receipts.put(t, &Receipt{Parent: c.Parent, Token: c.Token, JobID: c.ID, CreateIndex: t.index})
	}
	return nil
}

func (c *DispatchJob) check(parent *structs.Job) error {
	rules := parent.ParameterizedJob
	switch {
	case !dispatches(parent):
		return errkind.New(errkind.Invalid, "job %q is not parameterized", parent.ID)
	case parent.Stop:
		return errkind.New(errkind.Conflict, "job %q is stopped: run it again before dispatching it", parent.ID)
	case rules.Payload == "required" && len(c.Payload) == 0:
		return errkind.New(errkind.Invalid, "job %q requires a payload", parent.ID)
	case rules.Payload == "forbidden" && len(c.Payload) > 0:
		return errkind.New(errkind.Invalid, "job %q takes no payload", parent.ID)
	}
	known := slices.Concat(rules.MetaRequired, rules.MetaOptional)
	isKnown := func(key string) bool { return slices.Contains(known, key) }
	if unknown := slices.DeleteFunc(slices.Sorted(maps.Keys(c.Meta)), isKnown); len(unknown) > 0 {
		return errkind.New(errkind.Invalid, "job %q does not take the meta %s: it takes %s",
			parent.ID, strings.Join(unknown, ", "), cmp.Or(strings.Join(known, ", "), "none"))
	}
	isGiven := func(key string) bool {
		_, given := c.Meta[key]
		return given
	}
	if missing := slices.DeleteFunc(slices.Clone(rules.MetaRequired), isGiven); len(missing) > 0 {
		return errkind.New(errkind.Invalid, "job %q requires the meta %s: give each with -meta KEY=VALUE",
			parent.ID, strings.Join(missing, ", "))
	}
	return nil
}
