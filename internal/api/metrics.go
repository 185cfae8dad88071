package api

// Metrics answers GET /v1/metrics. Points is there for tools that expect it, and empty.
type Metrics struct {
	Timestamp string
	Gauges    []Gauge
	Points    []struct{}
	Counters  []Tally
	Samples   []Tally
}

// Gauge is a value at the time of the request.
type Gauge struct {
	Name   string
	Value  float64
	Labels map[string]string
}

// Tally is what has been counted or observed since the agent started.
type Tally struct {
	Name   string
	Count  uint64
	Sum    float64
	Labels map[string]string
}
