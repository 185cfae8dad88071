package taskenv

import (
	"net"
	"strconv"
	"strings"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// addUpstreams says where the group's upstreams are. One whose name still holds a reference is left for a later call.
func (e *Env) addUpstreams(group *structs.TaskGroup) {
	for upstream := range group.Upstreams() {
		name := e.Interpolate(upstream.DestinationName)
		if strings.Contains(name, "${") {
			continue
		}
		ip, port := e.Interpolate(upstream.BindAddress()), strconv.Itoa(upstream.LocalBindPort)
		for kind, value := range map[string]string{"IP": ip, "PORT": port, "ADDR": net.JoinHostPort(ip, port)} {
			variable := "NOMAD_UPSTREAM_" + kind + "_" + name
			e.Own[variable] = value
			e.Own[cleanName(variable)] = value
		}
	}
}
