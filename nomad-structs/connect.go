package structs

import (
	"cmp"
	"iter"
	"slices"
	"strings"
)

// ConnectProxyPortPrefix and a service's name make the label of the port on which Nomad's proxy for it listens.
const ConnectProxyPortPrefix = "connect-proxy-"

// connectProxyKindPrefix and a service's name make the Kind of the task that Nomad adds for its proxy.
const connectProxyKindPrefix = "connect-proxy:"

// Sidecar returns the service's sidecar_service block, or nil.
func (s *Service) Sidecar() *ConsulSidecarService {
	if s.Connect == nil {
		return nil
	}
	return s.Connect.SidecarService
}

// Proxy returns the proxy block of the service's sidecar_service, or nil.
func (s *Service) Proxy() *ConsulProxy {
	if sidecar := s.Sidecar(); sidecar != nil {
		return sidecar.Proxy
	}
	return nil
}

// UsesConnect reports whether a service of the group has a sidecar_service.
func (g *TaskGroup) UsesConnect() bool {
	return slices.ContainsFunc(g.Services, func(s *Service) bool { return s.Sidecar() != nil })
}

// Upstreams yields the upstreams of all the group's services.
func (g *TaskGroup) Upstreams() iter.Seq[*ConsulUpstream] {
	return func(yield func(*ConsulUpstream) bool) {
		for _, service := range g.Services {
			proxy := service.Proxy()
			if proxy == nil {
				continue
			}
			for _, upstream := range proxy.Upstreams {
				if !yield(upstream) {
					return
				}
			}
		}
	}
}

// BindAddress returns the address at which the allocation's tasks call the upstream.
func (u *ConsulUpstream) BindAddress() string { return cmp.Or(u.LocalBindAddress, "127.0.0.1") }

// HasOwnNetwork reports whether the group's allocations have addresses of their own.
func (g *TaskGroup) HasOwnNetwork() bool {
	return len(g.Networks) > 0 && g.Networks[0].Mode != NetworkModeHost && g.Networks[0].Mode != NetworkModeNone
}

// UsesHostNetwork reports whether the group's tasks have the node's addresses, or a driver's in their place.
func (g *TaskGroup) UsesHostNetwork() bool {
	return len(g.Networks) == 0 || g.Networks[0].Mode == NetworkModeHost
}

// ProxiedService returns the service of the group for whose proxy Nomad added the task, or nil.
func (g *TaskGroup) ProxiedService(task *Task) *Service {
	name, isProxy := strings.CutPrefix(task.Kind, connectProxyKindPrefix)
	if !isProxy {
		return nil
	}
	return g.ConnectService(name)
}

// ConnectService returns the group's service of that name if it has a sidecar_service, or nil.
func (g *TaskGroup) ConnectService(name string) *Service {
	for _, service := range g.Services {
		if service.Name == name && service.Sidecar() != nil {
			return service
		}
	}
	return nil
}

// canonicalize drops the null entries that JSON can hold.
func (p *ConsulProxy) canonicalize() {
	canonicalizeEach(&p.Upstreams, func(*ConsulUpstream) {})
	if p.Expose != nil {
		canonicalizeEach(&p.Expose.Paths, func(*ConsulExposePath) {})
	}
}
