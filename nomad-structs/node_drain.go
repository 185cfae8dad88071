package structs

// Values of Drain.Status.
const (
	DrainRunning  = "draining"
	DrainComplete = "complete"
	DrainCanceled = "canceled"
)

// Drain is the emptying of a node. Times are in Unix nanoseconds.
type Drain struct {
	Status string
	// Deadline is when whatever is left is stopped at once. 0 means never.
	Deadline         int64
	IgnoreSystemJobs bool
	StartedAt        int64
	UpdatedAt        int64
	AccessorID       string // of the token that asked for it
	Meta             map[string]string
	// Reopen is set while the node is ineligible only because it drained itself.
	Reopen bool `msg:",omitempty" level:"2"`
}

// Draining reports whether the node is being emptied.
func (n *Node) Draining() bool { return n.Drain != nil && n.Drain.Status == DrainRunning }

// ClosedItself reports whether the node becomes eligible again when its agent returns.
func (n *Node) ClosedItself() bool { return n.Drain != nil && n.Drain.Reopen }
