package cni

import (
	"cmp"
	"encoding/json"
	"maps"
	"math"
	"net"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/containernetworking/cni/pkg/utils"
)

// referencePlugins reads the settings of each plugin of github.com/containernetworking/plugins.
var referencePlugins = map[string]func(*survey){
	"bridge":      (*survey).bridge,
	"ptp":         (*survey).ptp,
	"macvlan":     (*survey).macvlan,
	"ipvlan":      (*survey).ipvlan,
	"vlan":        (*survey).vlan,
	"host-device": (*survey).hostDevice,
	"dummy":       (*survey).dummy,
	"tap":         (*survey).tap,
	"tuning":      (*survey).tuning,
	"portmap":     (*survey).portmap,
	"bandwidth":   (*survey).bandwidth,
	"firewall":    (*survey).firewall,
	"sbr":         (*survey).sbr,
	"vrf":         (*survey).vrf,
	"loopback":    func(*survey) {},
	flannel:       func(*survey) {}, // Expand has added its delegate.
}

const (
	minMTU, maxMTU = 68, 65535
	minMTUOfIPv6   = 1280
	maxVLAN        = 4094
)

// vethSettings are those that bridge and ptp share.
type vethSettings struct {
	IPMasq        bool   `json:"ipMasq"`
	IPMasqBackend string `json:"ipMasqBackend"`
	MTU           int    `json:"mtu"`
}

func (s *survey) veth(c vethSettings) {
	s.makes("")
	s.needKernel(LinkType, "veth")
	s.checkMTU(c.MTU)
	if c.IPMasq && s.plugin.Network.IPAM.Type != "" {
		s.checkChoice("ipMasqBackend", c.IPMasqBackend, "iptables", "nftables")
		s.needFilter("ipMasq", c.IPMasqBackend)
	}
}

// macArgs is the other place where bridge and tuning look for a MAC address.
type macArgs struct {
	CNI struct {
		MAC string `json:"mac"`
	} `json:"cni"`
}

func (s *survey) bridge() {
	var c struct {
		vethSettings
		Name             string            `json:"bridge"`
		IsGateway        bool              `json:"isGateway"`
		IsDefaultGateway bool              `json:"isDefaultGateway"`
		ForceAddress     bool              `json:"forceAddress"`
		HairpinMode      bool              `json:"hairpinMode"`
		PromiscMode      bool              `json:"promiscMode"`
		MACSpoofCheck    bool              `json:"macspoofchk"`
		VLAN             int               `json:"vlan"`
		VLANTrunk        []json.RawMessage `json:"vlanTrunk"`
		Args             macArgs           `json:"args"`
	}
	if !s.decode(&c) {
		return
	}
	s.veth(c.vethSettings)
	s.needKernel(LinkType, "bridge")
	s.checkVLAN("vlan", c.VLAN)
	s.fixedMAC(c.Args.CNI.MAC)
	bridge := HostBridge{Name: cmp.Or(c.Name, "cni0"), Force: c.ForceAddress}
	if err := utils.ValidateInterfaceName(bridge.Name); err != nil {
		s.mistakef("%q cannot name a bridge (%s): choose another name", bridge.Name, err.Msg)
	}
	if c.HairpinMode && c.PromiscMode {
		s.mistakef("hairpinMode and promiscMode exclude each other: remove one")
	}
	if c.VLAN != 0 || len(c.VLANTrunk) > 0 {
		s.needKernel(BridgeVLANs, "")
	}
	if c.MACSpoofCheck {
		s.needFilter("macspoofchk", "nftables")
	}
	// With a VLAN, the gateway is on an interface of its own.
	if (c.IsGateway || c.IsDefaultGateway) && c.VLAN == 0 {
		bridge.IsGateway = s.plugin.Network.IPAM.Type != ""
		bridge.Gateways = s.gateways()
		for _, gateway := range bridge.Gateways {
			s.Routed = append(s.Routed, gateway.Masked())
		}
	}
	s.Bridges = append(s.Bridges, bridge)
}

func (s *survey) ptp() {
	var c vethSettings
	if s.decode(&c) {
		s.veth(c)
		s.needIPAM()
	}
}

// stackedSettings are those of the plugins that have a master.
type stackedSettings struct {
	Master          string `json:"master"`
	Mode            string `json:"mode"`
	MTU             int    `json:"mtu"`
	VLAN            int    `json:"vlanId"`
	MAC             string `json:"mac"`
	LinkInContainer bool   `json:"linkInContainer"`
}

func (s *survey) stack(c stackedSettings) {
	s.makes(s.plugin.Network.Type)
	s.needKernel(LinkType, s.stacked)
	s.checkMTU(c.MTU)
	if !c.LinkInContainer {
		s.Masters = append(s.Masters, Master{Name: c.Master, Type: s.stacked, Mode: c.Mode, VLAN: c.VLAN, MTU: c.MTU})
		return
	}
	s.Stacker = s.stacked
	if s.chained { // An earlier plugin may make any interface.
		return
	}
	s.StacksOn = cmp.Or(c.Master, "eth0")
	if !allocInterface.MatchString(s.StacksOn) {
		s.mistakef("with linkInContainer, master %s must be an interface of the allocation: "+
			"name eth0 for the group's first network, eth1 for its second, and so on", c.Master)
	}
}

var allocInterface = regexp.MustCompile(`^eth(0|[1-9]\d*)$`)

func (s *survey) macvlan() {
	var c stackedSettings
	if s.decode(&c) {
		s.checkChoice("mode", c.Mode, "bridge", "private", "vepa", "passthru")
		s.fixedMAC(c.MAC)
		s.stack(c)
	}
}

func (s *survey) ipvlan() {
	var c stackedSettings
	if !s.decode(&c) {
		return
	}
	s.checkChoice("mode", c.Mode, "l2", "l3", "l3s")
	if !s.chained {
		s.needIPAM()
	} else if c.Master == "" {
		s.needKernel(LinkType, "ipvlan") // The earlier plugin's result names the master.
		return
	}
	s.stack(c)
}

func (s *survey) vlan() {
	var c stackedSettings
	if !s.decode(&c) {
		return
	}
	if c.Master == "" {
		s.mistakef(`it has no "master": name a host interface`)
		return
	}
	s.checkVLAN("vlanId", c.VLAN)
	s.needIPAM()
	s.stack(c)
}

func (s *survey) hostDevice() {
	var device Device
	if !s.decode(&device) {
		return
	}
	s.makes(s.plugin.Network.Type)
	if device == (Device{}) {
		s.mistakef(`it names no device: set "device", "hwaddr", "kernelpath" or "pciBusID"`)
		return
	}
	s.Devices = append(s.Devices, device)
}

func (s *survey) dummy() {
	s.makes(s.plugin.Network.Type)
	s.needKernel(LinkType, "dummy")
	s.needIPAM()
}

func (s *survey) tap() {
	var c struct {
		Bridge string `json:"bridge"`
		MTU    int    `json:"mtu"`
	}
	if !s.decode(&c) {
		return
	}
	s.makes(s.plugin.Network.Type)
	s.needKernel(TunDevice, "")
	s.checkMTU(c.MTU)
	if c.Bridge != "" && !s.chained {
		s.mistakef("bridge %s must be in the allocation's namespace, where no earlier plugin makes it: remove the key", c.Bridge)
	}
}

// ownInterface matches the part of a sysctl's path that names one of an allocation's interfaces.
var ownInterface = regexp.MustCompile(`^(net/ipv[46]/(?:conf|neigh))/(?:IFNAME|eth\d+)/`)

func (s *survey) tuning() {
	var c struct {
		Sysctl map[string]string `json:"sysctl"`
		MAC    string            `json:"mac"`
		MTU    int               `json:"mtu"`
		Args   macArgs           `json:"args"`
	}
	s.needChain()
	if !s.decode(&c) {
		return
	}
	s.fixedMAC(cmp.Or(c.Args.CNI.MAC, c.MAC))
	s.checkMTU(c.MTU)
	if last := len(s.Masters) - 1; last >= 0 && s.Masters[last].Type == s.stacked {
		s.Masters[last].MTU = max(s.Masters[last].MTU, c.MTU)
	}
	for _, key := range slices.Sorted(maps.Keys(c.Sysctl)) {
		file := path.Clean(strings.ReplaceAll(key, ".", "/"))
		if !strings.HasPrefix(file, "net/") {
			s.mistakef("sysctl %s does not start with net.: remove it", key)
			continue
		}
		s.Sysctls = append(s.Sysctls, key)
		// Every interface has the same settings, and loopback is in every namespace.
		s.needKernel(Sysctl, ownInterface.ReplaceAllString(file, "$1/lo/"))
	}
}

func (s *survey) portmap() {
	var c struct {
		Backend   string `json:"backend"`
		SNAT      *bool  `json:"snat"`
		MarkChain string `json:"externalSetMarkChain"`
	}
	s.needChain()
	if !s.decode(&c) {
		return
	}
	s.checkChoice("backend", c.Backend, "iptables", "nftables")
	if c.MarkChain != "" && (c.SNAT == nil || *c.SNAT) {
		s.NATChains = append(s.NATChains, c.MarkChain)
		c.Backend = "iptables"
	}
	s.needFilter("", c.Backend)
}

func (s *survey) bandwidth() {
	var c struct {
		IngressRate  uint64 `json:"ingressRate"`
		IngressBurst uint64 `json:"ingressBurst"`
		EgressRate   uint64 `json:"egressRate"`
		EgressBurst  uint64 `json:"egressBurst"`
	}
	s.needChain()
	if !s.decode(&c) {
		return
	}
	if (c.IngressRate == 0) != (c.IngressBurst == 0) || (c.EgressRate == 0) != (c.EgressBurst == 0) {
		s.mistakef("a rate and its burst go together: set both or neither")
	}
	if max(c.IngressBurst, c.EgressBurst)/8 >= math.MaxUint32 {
		s.mistakef("a burst must be under 4 GiB: lower it")
	}
	if c.IngressRate == 0 && c.EgressRate == 0 {
		return
	}
	if s.stacked != "" && s.stacked != "host-device" { // A host device may be a veth.
		s.mistakef("it shapes only a veth, which %s does not make: remove it, or use bridge or ptp", s.stacked)
	}
	s.needKernel(TokenBucket, "")
	if c.EgressRate > 0 {
		s.needKernel(LinkType, "ifb")
	}
}

func (s *survey) firewall() {
	var c struct {
		Backend string `json:"backend"`
	}
	if !s.decode(&c) {
		return
	}
	if c.Backend != "iptables" && c.Backend != "firewalld" {
		c.Backend = "" // The plugin ignores any other.
	}
	s.Filters = append(s.Filters, Filter{Plugin: "firewall", Backend: c.Backend, IPv6: true}) // It always opens both families.
}

func (s *survey) sbr() {
	s.needChain()
	s.needKernel(RoutingRules, "")
}

func (s *survey) vrf() {
	s.needChain()
	s.needKernel(LinkType, "vrf")
}

// makes notes that the plugin makes the allocation's interface: a link of the given type or, without one, a veth.
func (s *survey) makes(stacked string) {
	if s.maker != "" {
		s.mistakef("%s has made the interface already: give each a file, and the group a network block for each", s.maker)
	}
	s.maker = s.plugin.Network.Type
	s.stacked = stacked
}

func (s *survey) needChain() {
	if !s.chained {
		s.mistakef("it only changes an interface: list a plugin that makes one before it")
	}
}

func (s *survey) needIPAM() {
	if s.plugin.Network.IPAM.Type == "" {
		s.mistakef(`it needs addresses: add an "ipam" section with a "type"`)
	}
}

func (s *survey) fixedMAC(text string) {
	if text == "" {
		return
	}
	mac, err := net.ParseMAC(text)
	if err != nil {
		s.mistakef("%q is not a MAC address such as 02:00:00:00:00:01", text)
		return
	}
	if len(mac) == 6 && (mac[0]&1 != 0 || slices.Max(mac) == 0) {
		s.mistakef("no interface can have the MAC address %s, which is zero or multicast: use one such as 02:00:00:00:00:01", mac)
	}
	s.MAC = mac.String()
	s.Unique = append(s.Unique, "MAC address "+s.MAC)
}

func (s *survey) checkMTU(mtu int) {
	s.mtu = mtu
	if mtu != 0 && (mtu < minMTU || mtu > maxMTU) {
		s.mistakef("mtu %d is not from %d to %d: correct it", mtu, minMTU, maxMTU)
	}
}

func (s *survey) checkVLAN(key string, id int) {
	if id < 0 || id > maxVLAN {
		s.mistakef("%s %d is not from 0 to %d: correct it", key, id, maxVLAN)
	}
}

func (s *survey) checkChoice(key, value string, choices ...string) {
	if value != "" && !slices.Contains(choices, value) {
		s.mistakef("%s %q is unknown: use one of %s", key, value, strings.Join(choices, ", "))
	}
}
