package cni

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/big"
	"net/netip"
	"path/filepath"
	"slices"

	"github.com/containernetworking/cni/libcni"
	"go4.org/netipx"
)

// HostLocal is the IPAM plugin whose addresses Berth can count.
const HostLocal = "host-local"

// Pool is what one use of host-local hands out: to each allocation, one
// address from every set.
type Pool struct {
	// Plugin is the plugin that delegates to host-local.
	Plugin *libcni.PluginConfig
	// LeaseDir has a file for each address that is taken.
	LeaseDir string
	sets     [][]addressRange
}

type addressRange struct {
	netipx.IPRange
	subnet  netip.Prefix
	gateway netip.Addr
}

type rangeConfig struct {
	Subnet     string `json:"subnet"`
	RangeStart string `json:"rangeStart"`
	RangeEnd   string `json:"rangeEnd"`
	Gateway    string `json:"gateway"`
}

// Pools returns the network's uses of host-local. It fails on ranges that host-local refuses.
func (n *Network) Pools() ([]Pool, error) {
	var pools []Pool
	for _, plugin := range n.Plugins {
		if plugin.Network.IPAM.Type != HostLocal {
			continue
		}
		pool, err := newPool(n.Name, plugin)
		if err != nil {
			return nil, fmt.Errorf("host-local: %w", err)
		}
		pools = append(pools, pool)
	}
	return pools, nil
}

func newPool(network string, plugin *libcni.PluginConfig) (Pool, error) {
	var config struct {
		IPAM struct {
			rangeConfig
			Ranges  [][]rangeConfig `json:"ranges"`
			DataDir string          `json:"dataDir"`
		} `json:"ipam"`
	}
	if err := json.Unmarshal(plugin.Bytes, &config); err != nil {
		if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
			const example = `[[{"subnet": "10.1.0.0/24"}]]`
			return Pool{}, fmt.Errorf("%s has a JSON %s where none belongs: write ranges as %s", wrong.Field, wrong.Value, example)
		}
		return Pool{}, err
	}
	sets := config.IPAM.Ranges
	if config.IPAM.Subnet != "" {
		sets = slices.Insert(sets, 0, []rangeConfig{config.IPAM.rangeConfig})
	}
	if len(sets) == 0 {
		return Pool{}, errors.New(`it has no addresses: add "ranges" or "subnet"`)
	}
	pool := Pool{Plugin: plugin, LeaseDir: filepath.Join(cmp.Or(config.IPAM.DataDir, "/var/lib/cni/networks"), network)}
	for _, configs := range sets {
		set, err := parseSet(configs)
		if err != nil {
			return Pool{}, err
		}
		pool.sets = append(pool.sets, set)
	}
	return pool, checkOverlap(slices.Concat(pool.sets...))
}

func parseSet(configs []rangeConfig) ([]addressRange, error) {
	if len(configs) == 0 {
		return nil, errors.New("a range set is empty: give it a subnet or remove it")
	}
	set := make([]addressRange, len(configs))
	for i, config := range configs {
		var err error
		set[i], err = config.parse()
		if err != nil {
			return nil, err
		}
		if set[i].From().Is4() != set[0].From().Is4() {
			return nil, errors.New("a range set mixes IPv4 and IPv6: give each family its own set")
		}
	}
	return set, nil
}

func (c rangeConfig) parse() (addressRange, error) {
	subnet, err := netip.ParsePrefix(c.Subnet)
	switch {
	case err != nil:
		return addressRange{}, fmt.Errorf("subnet %q is not in CIDR notation, such as 10.1.0.0/24", c.Subnet)
	case subnet != subnet.Masked():
		return addressRange{}, fmt.Errorf("subnet %s has host bits set: write %s", subnet, subnet.Masked())
	case subnet.Addr().BitLen()-subnet.Bits() < 2:
		return addressRange{}, fmt.Errorf("subnet %s is too small: use /%d or larger", subnet, subnet.Addr().BitLen()-2)
	}
	last := netipx.PrefixLastIP(subnet)
	if last.Is4() {
		last = last.Prev() // the broadcast address
	}
	start, errStart := addressOr("rangeStart", c.RangeStart, subnet.Addr().Next())
	end, errEnd := addressOr("rangeEnd", c.RangeEnd, last)
	gateway, errGateway := addressOr("gateway", c.Gateway, subnet.Addr().Next())
	if err := cmp.Or(errStart, errEnd, errGateway); err != nil {
		return addressRange{}, err
	}
	if !subnet.Contains(start) || !subnet.Contains(end) || end.Less(start) {
		return addressRange{}, fmt.Errorf("rangeStart %s and rangeEnd %s must be in order and inside %s", start, end, subnet)
	}
	return addressRange{netipx.IPRangeFrom(start, end), subnet, gateway}, nil
}

func addressOr(key, text string, fallback netip.Addr) (netip.Addr, error) {
	if text == "" {
		return fallback, nil
	}
	address, err := netip.ParseAddr(text)
	if err != nil {
		return netip.Addr{}, fmt.Errorf("%s %q is not an IP address", key, text)
	}
	return address.Unmap(), nil
}

func checkOverlap(ranges []addressRange) error {
	slices.SortFunc(ranges, func(a, b addressRange) int { return a.From().Compare(b.From()) })
	for i := 1; i < len(ranges); i++ {
		if ranges[i-1].Overlaps(ranges[i].IPRange) {
			return fmt.Errorf("ranges %s and %s overlap: narrow or remove one", ranges[i-1], ranges[i])
		}
	}
	return nil
}

// Subnets returns those of the pool's ranges.
func (p Pool) Subnets() []netip.Prefix {
	var subnets []netip.Prefix
	for _, r := range slices.Concat(p.sets...) {
		subnets = append(subnets, r.subnet)
	}
	return subnets
}

// Capacity returns how many allocations the pool can address when the given,
// distinct addresses are taken. It saturates at math.MaxInt64.
func (p Pool) Capacity(taken []netip.Addr) int64 {
	smallest := int64(math.MaxInt64)
	for _, set := range p.sets {
		free := new(big.Int)
		for _, r := range set {
			free.Add(free, r.free(taken))
		}
		if free.IsInt64() {
			smallest = min(smallest, free.Int64())
		}
	}
	return smallest
}

func (r addressRange) free(taken []netip.Addr) *big.Int {
	adjustment := int64(1) // Both bounds are inclusive.
	if r.Contains(r.gateway) {
		adjustment--
	}
	for _, address := range taken {
		if r.Contains(address) && address != r.gateway {
			adjustment--
		}
	}
	free := new(big.Int).SetBytes(r.To().AsSlice())
	free.Sub(free, new(big.Int).SetBytes(r.From().AsSlice()))
	return free.Add(free, big.NewInt(adjustment))
}

// CheckGateways fails if a gateway lies outside its subnet. Some releases of
// host-local allow that and others do not; see RefusesOutsideGateway.
func (p Pool) CheckGateways() error {
	for _, r := range slices.Concat(p.sets...) {
		if !r.subnet.Contains(r.gateway) {
			return fmt.Errorf("this release of host-local refuses gateway %s outside subnet %s: widen the subnet, "+
				"and narrow the addresses with rangeStart and rangeEnd", r.gateway, r.subnet)
		}
	}
	return nil
}
