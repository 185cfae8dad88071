package network

import "net/netip"

// Condition is what a watch has found of an allocation's networks.
type Condition struct {
	// Networks is in the order of the attachment's.
	Networks []NetworkCondition
	// Repairs says what was done since the last Condition.
	Repairs []string
	// Notices says what has since come to keep the allocation from its upstreams.
	Notices []string
}

// NetworkCondition is the state of one network's interface.
type NetworkCondition struct {
	// Addresses has those of the set-up that the tasks have not given up, and then those gained since.
	Addresses []netip.Prefix
	// Problem says what is broken and could not be repaired.
	Problem string
}

// TaskControl says how far an allocation's tasks may be behind a change inside its namespace.
type TaskControl uint8

const (
	// TasksCannot is for tasks without the privilege. Whatever goes missing is restored.
	TasksCannot TaskControl = iota
	// TasksMay is for tasks that happen to have the privilege. Their change stays if they repeat it.
	TasksMay
	// TasksManage is for tasks that asked for the privilege. Their interfaces are left to them.
	TasksManage
)
