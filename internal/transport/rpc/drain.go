package rpc

//go:generate go tool msgp -file drain.go -o drain_gen.go -io=false -tests=false

// The methods with which a node drains itself before its agent stops.
var (
	DrainSelf = newMethod[DrainRequest, Empty]("Node.DrainSelf")
	ReadDrain = newMethod[Credentials, DrainProgress]("Node.ReadDrain")
	// Reopen undoes DrainSelf, unless an operator has had a say. Otherwise it does nothing.
	Reopen = newMethod[Credentials, Empty]("Node.Reopen")
)

// DrainRequest asks for a drain of the calling node.
type DrainRequest struct {
	Credentials Credentials
	// DeadlineMillis counts from now, since clocks may differ. Zero stops everything at once.
	DeadlineMillis   int64
	IgnoreSystemJobs bool
}

// DrainProgress is how a node's drain stands.
type DrainProgress struct {
	Status string // empty if there has been none
	// Waiting has a line for some of the allocations that hold it up, and Copying those of them whose data is on its way.
	Waiting, Copying []string
}
