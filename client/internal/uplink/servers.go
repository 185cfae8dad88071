package uplink

import (
	"errors"
	"io/fs"
	"slices"

	"github.com/berth-scheduler/berth/internal/base/durable"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
)

const serversName = "servers"

// Servers remembers the addresses that the cluster gives out, so that a
// restarted node finds it even if every configured server has been replaced.
type Servers struct {
	store  durable.Dir[serverList]
	client *rpc.Client
	known  serverList
}

type serverList struct{ Configured, Learned []string }

// RecallServers tells client of the saved addresses. Those learned under
// another configuration are dropped, since it may have named another cluster.
func RecallServers(stateDir string, configured []string, client *rpc.Client) (*Servers, error) {
	s := &Servers{store: durable.Dir[serverList]{Path: stateDir, Format: 1}, client: client}
	s.known.Configured = slices.Sorted(slices.Values(configured))
	saved, err := s.store.Load(serversName)
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return nil, err
	case slices.Equal(saved.Configured, s.known.Configured):
		s.known.Learned = saved.Learned
		client.Learn(saved.Learned)
	}
	return s, nil
}

func (s *Servers) learn(addresses []string) error {
	addresses = slices.Sorted(slices.Values(addresses))
	if len(addresses) == 0 || slices.Equal(addresses, s.known.Learned) {
		return nil
	}
	s.client.Learn(addresses)
	next := serverList{s.known.Configured, addresses}
	err := s.store.Save(serversName, &next)
	if err == nil {
		s.known = next
	}
	return err
}
