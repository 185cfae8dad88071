package jobcheck

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"net/netip"
	"reflect"
	"slices"
	"strconv"
	"strings"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const (
	noProxy = " has no effect: Berth connects services without a proxy"
	noPeers = " needs Consul, and Berth reaches only the services of its own cluster: remove it"
)

// connect checks a service's connect block. What it accepts, nodes obey.
func (r *review) connect(group *structs.TaskGroup, s *structs.Service) {
	switch c := s.Connect; {
	case c.Gateway != nil:
		r.refuse(c.Gateway, `the "gateway" block needs Consul and Envoy, which Berth does not use: `+
			"run a proxy such as Traefik or HAProxy as a task, and give it upstreams or the services' virtual addresses")
	case c.Native:
		r.refuse(&c.Native, `"native" Connect needs Consul's certificates, which Berth does not issue: use a "sidecar_service" block`)
	case c.SidecarService == nil:
		r.refuse(c, `the "connect" block needs a "sidecar_service" block: add one, which may be empty`)
	case !group.HasOwnNetwork():
		r.refuse(c, fmt.Sprintf(`Connect needs a network of the group's own: add network { mode = "bridge" } to group %q`, group.Name))
	default:
		r.sidecar(group, s)
	}
}

func (r *review) sidecar(group *structs.TaskGroup, s *structs.Service) {
	sidecar := s.Sidecar()
	r.warnIf(len(sidecar.Tags) > 0, &sidecar.Tags, `a sidecar's "tags" setting`+noProxy)
	r.warnIf(len(sidecar.Meta) > 0, &sidecar.Meta, `a sidecar's "meta" block`+noProxy)
	r.warnIf(sidecar.Port != "", &sidecar.Port, `a sidecar's "port" setting`+noProxy)
	if task := s.Connect.SidecarTask; task != nil && len(task.Config) > 0 {
		r.refuse(&task.Config, `the "config" block of a sidecar_task sets up Envoy, which Berth does not run: remove it`)
	} else if task != nil {
		r.warn(task, `the "sidecar_task" block`+noProxy)
	}
	proxy := sidecar.Proxy
	if proxy == nil {
		return
	}
	r.envoyConfig(&proxy.Config)
	if proxy.LocalServicePort != 0 {
		r.portNumber(&proxy.LocalServicePort, "local_service_port")
	}
	r.loopback(&proxy.LocalServiceAddress, "local_service_address")
	if t := proxy.TransparentProxy; t != nil && !reflect.ValueOf(*t).IsZero() {
		r.warn(t, `what the "transparent_proxy" block holds`+noProxy)
	}
	for _, upstream := range proxy.Upstreams {
		r.upstream(group, upstream)
	}
	if proxy.Expose != nil {
		for _, path := range proxy.Expose.Paths {
			r.exposedPath(group, s, path)
		}
	}
}

// envoyConfig refuses what is passed on to Envoy. The protocol only tells Envoy how to read what it carries.
func (r *review) envoyConfig(config *map[string]any) {
	for _, key := range slices.Sorted(maps.Keys(*config)) {
		if key == "protocol" {
			r.warn(config, `the "protocol" setting`+noProxy)
		} else {
			r.refuseKey(config, key, fmt.Sprintf("%q is a setting of Envoy, which Berth does not run: remove it", key))
		}
	}
}

func (r *review) portNumber(port *int, name string) {
	if *port < 1 || *port > math.MaxUint16 {
		r.refuse(port, fmt.Sprintf("%s must be from 1 to 65535, not %d", name, *port))
	}
}

func (r *review) loopback(field *string, name string) {
	address, err := netip.ParseAddr(*field)
	if *field == "" || *field == "localhost" || strings.Contains(*field, "${") || err == nil && address.Is4() && address.IsLoopback() {
		return
	}
	r.refuse(field, fmt.Sprintf("%s must be an IPv4 address of the loopback, such as 127.0.0.1, not %q", name, *field))
}

func (r *review) upstream(group *structs.TaskGroup, u *structs.ConsulUpstream) {
	r.refuseIf(u.DestinationName == "", u, `the upstream has no destination_name: add one, with the name of a service`)
	r.refuseIf(u.DestinationPeer != "", &u.DestinationPeer, `the "destination_peer" setting`+noPeers)
	r.refuseIf(!isDefaultCluster(u.DestinationPartition), &u.DestinationPartition, `the "destination_partition" setting`+noPeers)
	r.refuseIf(cmp.Or(u.DestinationType, "service") != "service", &u.DestinationType,
		fmt.Sprintf("destination_type = %q needs Consul: name a service, and remove it", u.DestinationType))
	if gateway := u.MeshGateway; gateway != nil && cmp.Or(gateway.Mode, "none") != "none" {
		r.refuse(gateway, `the "mesh_gateway" block`+noPeers)
	}
	r.envoyConfig(&u.Config)
	if u.LocalBindSocketPath != "" || u.LocalBindSocketMode != "" {
		r.refuse(u, `"local_bind_socket_path" and "local_bind_socket_mode" need a proxy, which Berth does not run: use local_bind_port`)
		return
	}
	if u.LocalBindPort == 0 {
		r.refuse(u, "the upstream has no local_bind_port: add the port at which the tasks call it")
		return
	}
	r.portNumber(&u.LocalBindPort, "local_bind_port")
	r.loopback(&u.LocalBindAddress, "local_bind_address")
	for earlier := range group.Upstreams() {
		if earlier == u {
			break
		}
		if earlier.LocalBindPort == u.LocalBindPort && earlier.BindAddress() == u.BindAddress() {
			r.refuse(&u.LocalBindPort, fmt.Sprintf("the upstreams %q and %q both have local_bind_port %d: change one",
				earlier.DestinationName, u.DestinationName, u.LocalBindPort))
			break
		}
	}
}

func (r *review) exposedPath(group *structs.TaskGroup, s *structs.Service, path *structs.ConsulExposePath) {
	if !strings.HasPrefix(path.Path, "/") && !strings.HasPrefix(path.Path, "${") {
		r.refuse(&path.Path, `an exposed path starts with a slash, such as "/metrics"`)
	}
	if protocol := strings.ToLower(path.Protocol); !slices.Contains([]string{"", "http", "http2"}, protocol) {
		r.refuse(&path.Protocol, fmt.Sprintf(`the protocol of an exposed path must be "http" or "http2", not %q`, path.Protocol))
	}
	if path.LocalPathPort != 0 {
		r.portNumber(&path.LocalPathPort, "local_path_port")
	} else if s.PortLabel == "" && s.Proxy().LocalServicePort == 0 {
		r.refuse(path, "the exposed path has no local_path_port, and its service has no port: add one")
	}
	if !hasGroupPort(group, path.ListenerPort) {
		r.refuse(&path.ListenerPort, fmt.Sprintf("listener_port must be the label of a port of group %q, and there is none named %q",
			group.Name, path.ListenerPort))
	}
}

func hasGroupPort(group *structs.TaskGroup, label string) bool {
	return slices.ContainsFunc(group.Networks, func(network *structs.NetworkResource) bool { return hasPort(network, label) })
}

func hasPort(network *structs.NetworkResource, label string) bool {
	ports := slices.Concat(network.ReservedPorts, network.DynamicPorts)
	return slices.ContainsFunc(ports, func(p structs.Port) bool { return p.Label == label })
}

// adaptConnect rewrites what a canonical job says of Nomad's proxies. Doing so twice changes nothing more.
func adaptConnect(job *structs.Job) {
	for _, group := range job.TaskGroups {
		if !group.UsesConnect() {
			continue
		}
		dropProxies(group)
		for _, service := range group.AllServices() {
			followProxyPort(group, &service.PortLabel)
			for _, check := range service.Checks {
				followProxyPort(group, &check.PortLabel)
				exposeCheck(service, check)
			}
		}
	}
}

// dropProxies removes the tasks and ports that Nomad adds for proxies, and exports with a job.
func dropProxies(group *structs.TaskGroup) {
	group.Tasks = slices.DeleteFunc(group.Tasks, func(task *structs.Task) bool {
		service := group.ProxiedService(task)
		if service == nil {
			return false
		}
		isProxys := func(port structs.Port) bool { return port.Label == structs.ConnectProxyPortPrefix+service.Name }
		for _, network := range group.Networks {
			network.DynamicPorts = slices.DeleteFunc(network.DynamicPorts, isProxys)
		}
		return true
	})
}

// followProxyPort puts a service's own port in place of the label of its proxy's, which leads there.
func followProxyPort(group *structs.TaskGroup, label *string) {
	name, isProxys := strings.CutPrefix(*label, structs.ConnectProxyPortPrefix)
	if service := group.ConnectService(name); isProxys && service != nil && service.PortLabel != "" && !hasGroupPort(group, *label) {
		*label = service.PortLabel
	}
}

// exposeCheck serves the path of a check with "expose" at the check's own port, if it has one.
func exposeCheck(service *structs.Service, check *structs.ServiceCheck) {
	_, err := strconv.Atoi(check.PortLabel)
	if !check.Expose || service.Sidecar() == nil || check.PortLabel == "" || check.PortLabel == service.PortLabel || err == nil {
		return
	}
	exposed := &structs.ConsulExposePath{ListenerPort: check.PortLabel}
	switch strings.ToLower(check.Type) {
	case "http":
		path, _, _ := strings.Cut(check.Path, "?")
		exposed.Path = "/" + strings.TrimPrefix(path, "/")
	case "grpc":
		exposed.Path, exposed.Protocol = "/grpc.health.v1.Health/Check", "http2"
	default:
		return
	}
	sidecar := service.Sidecar()
	sidecar.Proxy = cmp.Or(sidecar.Proxy, &structs.ConsulProxy{})
	sidecar.Proxy.Expose = cmp.Or(sidecar.Proxy.Expose, &structs.ConsulExposeConfig{})
	paths := &sidecar.Proxy.Expose.Paths
	same := func(p *structs.ConsulExposePath) bool {
		return p.Path == exposed.Path && p.ListenerPort == exposed.ListenerPort
	}
	if !slices.ContainsFunc(*paths, same) {
		*paths = append(*paths, exposed)
	}
}
