package api

import (
	"encoding/json"
	"fmt"
	"net/url"
	"time"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// IPPoolPath returns the path of an address pool.
func IPPoolPath(name string) string { return "ipam/pool/" + url.PathEscape(name) }

// IPPool is an address pool; see structs.IPPool. A write ignores the counts and the indexes.
type IPPool struct {
	Name       string
	Network    string
	Addresses  []string
	Exclude    []string
	Prefix     int
	Gateway    string
	Zone       string
	ReuseDelay Delay

	// These are set for a pool that follows a cloud's subnet. A write ignores them.
	Subnet  string `json:",omitempty"`
	VPC     string `json:",omitempty"`
	Problem string `json:",omitempty"`

	// Total and Free stop at math.MaxInt64.
	Total    int64
	Used     int64
	Cooling  int64
	Stranded int64
	Free     int64

	CreateIndex uint64
	ModifyIndex uint64
}

// Delay is written as nanoseconds, and read as that or as text such as "30s".
type Delay time.Duration

// UnmarshalJSON implements json.Unmarshaler.
func (d *Delay) UnmarshalJSON(data []byte) error {
	if json.Unmarshal(data, (*int64)(d)) == nil {
		return nil
	}
	var text string
	if json.Unmarshal(data, &text) == nil {
		if parsed, err := time.ParseDuration(text); err == nil {
			*d = Delay(parsed)
			return nil
		}
	}
	return fmt.Errorf(`a delay is nanoseconds, or text such as "30s", not %s`, data)
}

// AddressClaim is one replica's need of one address, met or not.
type AddressClaim struct {
	Namespace string
	JobID     string
	TaskGroup string
	AllocID   string
	NodeID    string
	Network   string
	Pool      string
	Address   string
	State     string
	Ready     Condition
}

// Condition says whether a claim is met and, if not, why and what would help.
type Condition struct {
	Status  bool
	Reason  structs.Reason
	Message string
}
