package names

import (
	"context"
	"net/netip"
	"strings"
	"sync"

	"github.com/berth-scheduler/berth/client/internal/network/mirror"
	"github.com/berth-scheduler/berth/internal/frontend/dns"
	"github.com/berth-scheduler/berth/internal/resource/directory"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// catalog looks services up in the file of the agent's mirror. It reads what is new there when it is asked,
// so it needs no agent, and is never behind one.
type catalog struct {
	mu   sync.Mutex
	tail mirror.Tail
	all  *directory.Directory // nil until the file has been read
	// spellings has the namespaces whose names are not in lower case.
	spellings map[string]string
	// answers has the services that were asked for since they last changed.
	answers map[directory.ServiceKey]structs.KnownService
}

func (c *catalog) lookup(_ context.Context, namespace, name string) (structs.KnownService, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	_ = c.tail.Read(c.apply) // what was read before still holds
	if c.all == nil {
		return structs.KnownService{}, dns.ErrNoDirectory
	}
	key := directory.ServiceKey{Namespace: namespace, Name: name}
	if spelling, differs := c.spellings[namespace]; differs && c.all.Services[key] == nil {
		key.Namespace = spelling
	}
	answer, kept := c.answers[key]
	if service := c.all.Services[key]; !kept && service != nil {
		answer.Virtual = service.Virtual
		for _, instance := range c.all.Instances[key] {
			answer.Instances = append(answer.Instances, registrationOf(instance))
		}
		c.answers[key] = answer
	}
	return answer, nil
}

func (c *catalog) apply(change *directory.Change) {
	if change.Complete {
		c.all = directory.New()
		c.spellings = map[string]string{}
		c.answers = map[directory.ServiceKey]structs.KnownService{}
	}
	change.Put.Workloads, change.Put.Policies = nil, nil
	c.all.Apply(change)
	for _, service := range change.Put.Services {
		delete(c.answers, service.Key())
		if lower := strings.ToLower(service.Namespace); lower != service.Namespace {
			c.spellings[lower] = service.Namespace
		}
	}
	for _, key := range change.Removed.Services {
		delete(c.answers, key)
	}
	for _, instance := range change.Put.Instances {
		delete(c.answers, instance.Key().Service)
	}
	for _, key := range change.Removed.Instances {
		delete(c.answers, key.Service)
	}
}

// registrationOf has what answers draw on.
func registrationOf(i *directory.Instance) *structs.ServiceRegistration {
	route := &structs.ServiceRoute{Host: addressesOf(i.Mapped), Connect: i.Connect}
	if !i.OwnIsLocal || len(i.Mapped) == 0 {
		route.Own = addressesOf(i.Own)
	}
	return &structs.ServiceRegistration{
		Namespace: i.Namespace, Datacenter: i.Datacenter, Tags: i.Tags, Status: i.Status, Weight: i.Weight,
		Address: i.Address, Port: i.Port, Route: route,
	}
}

func addressesOf(ends []netip.AddrPort) (addresses []netip.Addr) {
	for _, end := range ends {
		addresses = append(addresses, end.Addr())
	}
	return addresses
}
