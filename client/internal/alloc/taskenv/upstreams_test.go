package taskenv

import (
	"testing"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func TestUpstreams(t *testing.T) {
	in := input()
	proxy := &structs.ConsulProxy{Upstreams: []*structs.ConsulUpstream{
		{DestinationName: "count-api", LocalBindPort: 8080},
		{DestinationName: "db-${NOMAD_META_dc}", LocalBindPort: 5432, LocalBindAddress: "127.0.0.2"},
	}}
	in.Alloc.Group().Services = []*structs.Service{
		{Name: "plain"}, {Connect: &structs.ConsulConnect{SidecarService: &structs.ConsulSidecarService{Proxy: proxy}}},
	}
	in.Task.Meta["api"] = "${NOMAD_UPSTREAM_ADDR_count-api}"
	in.Task.Env["DB"] = "${NOMAD_UPSTREAM_ADDR_db_dc1}"
	mustHave(t, Build(in), map[string]string{
		"NOMAD_UPSTREAM_IP_count_api": "127.0.0.1", "NOMAD_UPSTREAM_PORT_count_api": "8080",
		"NOMAD_UPSTREAM_ADDR_count_api": "127.0.0.1:8080", "NOMAD_UPSTREAM_PORT_count-api": "8080",
		"NOMAD_META_api": "127.0.0.1:8080", "DB": "127.0.0.2:5432",
	})
}
