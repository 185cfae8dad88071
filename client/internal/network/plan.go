package network

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/containernetworking/cni/pkg/invoke"
	"github.com/containernetworking/cni/pkg/utils"

	"github.com/berth-scheduler/berth/client/internal/alloc/nodefault"
	"github.com/berth-scheduler/berth/client/internal/network/balancer"
	"github.com/berth-scheduler/berth/internal/resource/cni"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// Plan resolves an allocation's networks without changing the host. In host
// mode it returns nil, which the other methods accept. interpolate fills in the
// references in the job's CNI arguments. The bridge keeps its subnets until Down.
func (m *Manager) Plan(alloc *structs.Allocation, interpolate func(string) string) (*Attachment, error) {
	group := alloc.Group()
	if group == nil {
		return nil, fmt.Errorf("job %q has no group %q", alloc.JobID, alloc.TaskGroup)
	}
	asks := group.Networks
	needsNamespace := func(ask *structs.NetworkResource) bool { return ask.Mode != "" && ask.Mode != structs.NetworkModeHost }
	if !slices.ContainsFunc(asks, needsNamespace) {
		return nil, nil
	}
	if m.config.StateDir == "" {
		return nil, errors.New("the client has no state directory to keep network namespaces in")
	}
	if err := utils.ValidateContainerID(alloc.ID); err != nil {
		return nil, fmt.Errorf("allocation ID: %w", err)
	}
	connect, err := balancer.ConnectOf(alloc, interpolate)
	if err != nil {
		return nil, err
	}
	a := &Attachment{
		Connect:       connect,
		Format:        format,
		ContainerID:   alloc.ID,
		NamespacePath: filepath.Join(m.config.StateDir, "network", "allocs", alloc.ID, "netns"),
		PluginPath:    filepath.SplitList(m.config.CNIPath),
	}
	if len(asks) == 1 && asks[0].Mode == structs.NetworkModeNone {
		return a, nil
	}
	for i, ask := range asks {
		if ask.Mode == structs.NetworkModeBridge {
			m.bridge.hold(alloc.ID)
		}
		network, err := m.planNetwork(alloc, ask, a.PluginPath)
		if err == nil {
			network.Args, err = cniArgs(m.config.Region, alloc, ask.CNI, interpolate)
		}
		if err != nil {
			m.bridge.release(alloc.ID)
			return nil, fmt.Errorf("network %s: %w", ask.Mode, err)
		}
		network.Interface = structs.AllocInterface(i)
		network.Resolvers = serversOf(ask.DNS, interpolate)
		network.Bandwidth = ask.Bandwidth.Rates()
		a.Networks = append(a.Networks, network)
	}
	for _, port := range alloc.Ports {
		network := &a.Networks[declaredBy(asks, port)]
		network.PortMappings = append(network.PortMappings, portMappings(port)...)
	}
	return a, nil
}

func (m *Manager) planNetwork(alloc *structs.Allocation, ask *structs.NetworkResource, pluginPath []string) (Network, error) {
	if ask.Mode == structs.NetworkModeENI {
		return planENI(alloc, ask)
	}
	// The fingerprint finds these faults too, so the replacement will not meet them.
	definition, err := m.definition(ask.Mode)
	if errors.Is(err, errNoSuchMode) {
		return Network{}, err
	}
	if err != nil {
		return Network{}, nodefault.Mark(err)
	}
	for _, program := range definition.Programs() {
		if _, err := invoke.FindInPath(program, pluginPath); err != nil {
			err = fmt.Errorf("CNI plugin %q is not in %s: install it there, or set cni_path", program, m.config.CNIPath)
			return Network{}, nodefault.Mark(err)
		}
	}
	definition = negotiate(definition, pluginPath)
	network := Network{Mode: ask.Mode, DNS: ask.DNS, Claims: claimsOn(alloc, ask.Mode)}
	definition, err = withClaims(definition, network.Claims)
	if err != nil {
		return Network{}, err
	}
	if ask.Mode == structs.NetworkModeBridge {
		network.Bridge = m.config.BridgeName
	}
	network.Config, err = definition.JSON()
	return network, err
}

var errNoSuchMode = errors.New("use bridge, eni or cni/<name>, or make host or none the group's only network")

func (m *Manager) definition(mode string) (*cni.Network, error) {
	if mode == structs.NetworkModeBridge {
		return m.bridgeDefinition()
	}
	name, ok := strings.CutPrefix(mode, structs.NetworkModeCNIPrefix)
	if !ok {
		return nil, errNoSuchMode
	}
	// The node offered the network a moment ago, so its file may just be in the middle of being saved.
	for giveUp := time.Now().Add(2 * m.retryDelay); ; time.Sleep(m.retryDelay / 10) {
		if network, err := m.readDefinition(name); err == nil || time.Now().After(giveUp) {
			return network, err
		}
	}
}

func (m *Manager) readDefinition(name string) (*cni.Network, error) {
	networks, faults, err := cni.Load(m.config.CNIConfigDir)
	if err != nil {
		return nil, err
	}
	if network := cni.Find(networks, name); network != nil {
		return network, nil
	}
	remedy := "add a conflist with that name"
	for _, fault := range faults {
		remedy += fmt.Sprintf(", or fix %s (%s)", fault.File, fault.Problem)
	}
	return nil, fmt.Errorf("no file in %s defines network %q: %s", m.config.CNIConfigDir, name, remedy)
}

// argSeparators cannot be quoted in CNI_ARGS.
const argSeparators = ";="

// cniArgs returns the job's arguments followed by Nomad's, which outrank them.
func cniArgs(region string, alloc *structs.Allocation, cni *structs.CNIConfig, interpolate func(string) string) ([][2]string, error) {
	builtIn := [][2]string{
		{"NOMAD_REGION", region},
		{"NOMAD_NAMESPACE", alloc.Namespace},
		{"NOMAD_JOB_ID", alloc.JobID},
		{"NOMAD_GROUP_NAME", alloc.TaskGroup},
		{"NOMAD_ALLOC_ID", alloc.ID},
	}
	args := [][2]string{{"IgnoreUnknown", "true"}}
	if cni != nil {
		for _, key := range slices.Sorted(maps.Keys(cni.Args)) {
			if strings.HasPrefix(key, "berth.") || slices.ContainsFunc(builtIn, func(arg [2]string) bool { return arg[0] == key }) {
				continue
			}
			value := interpolate(cni.Args[key])
			if strings.ContainsAny(key+value, argSeparators) {
				return nil, fmt.Errorf("cni argument %q contains ; or =, which CNI_ARGS cannot carry: remove it", key)
			}
			args = append(args, [2]string{key, value})
		}
	}
	for _, arg := range builtIn {
		if !strings.ContainsAny(arg[1], argSeparators) {
			args = append(args, arg)
		}
	}
	return args, nil
}

// declaredBy returns the index of the network whose block has the port. A task's ports go to the first.
func declaredBy(asks []*structs.NetworkResource, port structs.AllocatedPort) int {
	if port.Task != "" {
		return 0
	}
	return max(0, slices.IndexFunc(asks, func(ask *structs.NetworkResource) bool {
		declared := slices.Concat(ask.ReservedPorts, ask.DynamicPorts)
		return slices.ContainsFunc(declared, func(p structs.Port) bool { return p.Label == port.Label })
	}))
}

func portMappings(port structs.AllocatedPort) []PortMapping {
	to := port.To
	if to <= 0 {
		to = port.Value
	}
	var mappings []PortMapping
	for _, address := range port.HostIPs {
		// Linux does not route ::1 off the host. Mapped, a connection to
		// localhost would hang there instead of falling back to 127.0.0.1.
		if address == netip.IPv6Loopback() {
			continue
		}
		for _, protocol := range []string{"tcp", "udp"} {
			mappings = append(mappings, PortMapping{HostPort: port.Value, ContainerPort: to, Protocol: protocol, HostIP: address})
		}
	}
	return mappings
}
