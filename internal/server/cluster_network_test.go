package server

import (
	"net/netip"
	"testing"

	"github.com/shoenig/test/must"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func TestOnlyANewClusterNetworkIsEncryptedUnasked(t *testing.T) {
	t.Parallel()
	for first, want := range map[string]string{"": "wireguard", "vxlan": "vxlan", "none": "none"} {
		network := &structs.ClusterNetwork{CIDRs: []netip.Prefix{netip.MustParsePrefix("10.96.0.0/16")}, NodeMaskV4: 24, Backend: first}
		s := start(t, Config{ClusterNetwork: network})
		_, err := s.AwaitLeading(t.Context())
		must.NoError(t, err)

		// A later leader names no backend, and has a wider range.
		later := &Server{config: Config{ClusterNetwork: &structs.ClusterNetwork{CIDRs: []netip.Prefix{netip.MustParsePrefix("10.96.0.0/15")}}}}
		must.Eq(t, want, later.wantedNetwork(s.store.Snapshot()).Backend)
		must.Eq(t, want == "wireguard", s.store.Snapshot().ClusterNetworkEncrypted())
	}
}
