package cniconf

import (
	"encoding/json"
	"path/filepath"
	"strings"
)

// AdminChain is the iptables chain that sees the bridge's forwarded traffic first.
const AdminChain = "BERTH-ADMIN"

// Bridge describes the built-in network of mode bridge.
type Bridge struct {
	Device string
	// Subnets holds at most one CIDR for each family. Empty ones are skipped.
	Subnets  []string
	Hairpin  bool
	StateDir string
}

// Network returns the bridge as the conflist that an operator could have written.
func (b Bridge) Network() (*Network, error) {
	type fields = map[string]any
	var ranges [][]fields
	var routes []fields
	for _, subnet := range b.Subnets {
		if subnet == "" {
			continue
		}
		everywhere := "0.0.0.0/0"
		if strings.Contains(subnet, ":") {
			everywhere = "::/0"
		}
		ranges = append(ranges, []fields{{"subnet": subnet}})
		routes = append(routes, fields{"dst": everywhere})
	}
	conflist, err := json.Marshal(fields{
		"cniVersion": "0.4.0", // the oldest that the firewall plugin speaks
		"name":       "berth",
		"plugins": []fields{
			{
				"type": "bridge", "bridge": b.Device, "hairpinMode": b.Hairpin,
				"isGateway": true, "forceAddress": true, "ipMasq": true,
				"ipam": fields{
					"type": HostLocal, "ranges": ranges, "routes": routes,
					"dataDir": filepath.Join(b.StateDir, "network", "leases"),
				},
			},
			{"type": "firewall", "backend": "iptables", "iptablesAdminChainName": AdminChain},
			{"type": "portmap", "snat": true, "capabilities": fields{"portMappings": true}},
		},
	})
	if err != nil {
		return nil, err
	}
	return Parse(conflist)
}
