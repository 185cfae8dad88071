package api

// ServiceNamespace lists the services of one namespace.
type ServiceNamespace struct {
	Namespace string
	Services  []ServiceStub
}

// ServiceStub is a service's name, with the tags of all its instances.
type ServiceStub struct {
	ServiceName string
	Tags        []string
}

// VirtualAddress has the addresses that lead to a service's healthy instances.
type VirtualAddress struct {
	Namespace   string
	ServiceName string
	Addresses   []string
	// Problem says why there are none.
	Problem string `json:",omitempty"`
}

// Values of CheckStatus.Status.
const (
	CheckPending = "pending"
	CheckSuccess = "success"
	CheckWarning = "warning"
	CheckFailure = "failure"
)

// Values of CheckStatus.Mode. A check for readiness has no say in a deployment.
const (
	CheckHealthiness = "healthiness"
	CheckReadiness   = "readiness"
)

// CheckStatus is the state of one of an allocation's checks, with its latest result.
type CheckStatus struct {
	ID         string
	Check      string
	Group      string // the allocation's name
	Task       string `json:",omitempty"`
	Service    string
	Mode       string
	Status     string
	StatusCode int `json:",omitempty"` // of an HTTP answer
	Output     string
	Timestamp  int64 // Unix seconds
}
