package ipam

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"go4.org/netipx"

	"github.com/berth-scheduler/berth/internal/base/horizon"
	"github.com/berth-scheduler/berth/internal/base/pattern"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// maxEntries bounds each of a pool's lists.
const maxEntries = 4096

var poolName = pattern.NewLazy(`^[a-zA-Z0-9][a-zA-Z0-9_.-]{0,127}$`)

// FieldError is a mistake in one field of a pool.
type FieldError struct {
	Field   string // as in structs.IPPool
	Item    string // of a list, if one is at fault
	Message string
}

func (e *FieldError) Error() string { return e.Message }

func fieldError(field, format string, args ...any) error {
	return &FieldError{Field: field, Message: fmt.Sprintf(format, args...)}
}

// CheckPool returns a pool's first mistake, as a *FieldError.
func CheckPool(pool *structs.IPPool) error {
	name, isCNI := strings.CutPrefix(pool.Network, structs.NetworkModeCNIPrefix)
	switch {
	case !poolName.MatchString(pool.Name):
		return fieldError("Name", "%q cannot name a pool: use up to 128 letters, digits, dots, dashes and underscores", pool.Name)
	case (!isCNI || name == "") && pool.Network != structs.NetworkModeENI:
		return fieldError("Network", `a pool serves a CNI network, such as network = "cni/backend", or "eni", not %q`, pool.Network)
	case pool.ReuseDelay < 0:
		return fieldError("ReuseDelay", "the reuse delay cannot be negative")
	}
	if err := horizon.Check(pool.ReuseDelay); err != nil {
		return fieldError("ReuseDelay", "%v", err)
	}
	_, err := Usable(pool)
	return err
}

// Usable returns the addresses that a pool hands out: those listed, less the
// excluded ones, the gateway, and those that the subnet reserves.
func Usable(pool *structs.IPPool) (Set, error) {
	usable, err := parseList("Addresses", pool.Addresses)
	if err != nil {
		return Set{}, err
	}
	subnet, err := subnetOf(pool, usable)
	if err != nil {
		return Set{}, err
	}
	excluded, err := parseList("Exclude", pool.Exclude)
	if err != nil {
		return Set{}, err
	}
	for _, r := range excluded.ranges {
		if !r.Overlaps(netipx.RangeOfPrefix(subnet)) {
			return Set{}, fieldError("Exclude",
				"the excluded %s is outside the pool's subnet %s: correct or remove it", describe(r), subnet)
		}
		usable.Remove(r)
	}
	if gateway := pool.Gateway; gateway.IsValid() {
		// IPv6 routers are commonly known by their link-local address.
		if !subnet.Contains(gateway) && (!subnet.Addr().Is6() || !gateway.Is6() || !gateway.IsLinkLocalUnicast()) || gateway.Zone() != "" {
			return Set{}, fieldError("Gateway", "the gateway %s is outside the pool's subnet %s: correct it or the prefix", gateway, subnet)
		}
		usable.Remove(One(gateway))
	}
	if subnet.Bits() < subnet.Addr().BitLen()-1 { // a point-to-point link reserves nothing
		usable.Remove(One(subnet.Addr()))
		if subnet.Addr().Is4() {
			usable.Remove(One(netipx.PrefixLastIP(subnet)))
		}
	}
	if len(usable.ranges) == 0 {
		return Set{}, fieldError("Addresses", "no address is left after the exclusions, the gateway and the subnet's own: add some")
	}
	return usable, nil
}

func subnetOf(pool *structs.IPPool, listed Set) (netip.Prefix, error) {
	first, found := listed.Lowest()
	if !found {
		return netip.Prefix{}, fieldError("Addresses", `the pool has no addresses: list some, such as "10.60.0.10-10.60.0.40"`)
	}
	last := listed.ranges[len(listed.ranges)-1].To()
	if first.Is4() != last.Is4() {
		return netip.Prefix{}, fieldError("Addresses", "the pool mixes IPv4 and IPv6: make a pool for each, on the same network")
	}
	subnet, err := first.Prefix(pool.Prefix)
	switch {
	case err != nil || pool.Prefix < 1:
		return subnet, fieldError("Prefix",
			"the prefix is the length of the subnet's mask, from 1 to %d, not %d", first.BitLen(), pool.Prefix)
	case !subnet.Contains(last):
		return subnet, fieldError("Prefix",
			"%s and %s are not in one /%d subnet: shorten the prefix, or make a pool for each subnet", first, last, pool.Prefix)
	}
	return subnet, nil
}

func parseList(field string, entries []string) (set Set, err error) {
	if len(entries) > maxEntries {
		return set, fieldError(field, "the list has more than %d entries: use ranges", maxEntries)
	}
	for _, entry := range entries {
		r, err := parseRange(strings.TrimSpace(entry))
		if err != nil {
			return set, &FieldError{Field: field, Item: entry, Message: fmt.Sprintf("%q %v", entry, err)}
		}
		set.Add(r)
	}
	return set, nil
}

func parseRange(text string) (r netipx.IPRange, err error) {
	if prefix, err := netip.ParsePrefix(text); err == nil {
		if prefix != prefix.Masked() {
			return r, fmt.Errorf("has host bits set: write %s for the subnet, or %s for the address", prefix.Masked(), prefix.Addr())
		}
		r = netipx.RangeOfPrefix(prefix)
	} else {
		first, last, isRange := strings.Cut(text, "-")
		if !isRange {
			last = first
		}
		from, errFrom := netip.ParseAddr(strings.TrimSpace(first))
		to, errTo := netip.ParseAddr(strings.TrimSpace(last))
		if errFrom != nil || errTo != nil || from.Zone()+to.Zone() != "" {
			return r, errors.New(`is not an address, a CIDR, or a range such as "10.60.0.10-10.60.0.40"`)
		}
		r = netipx.IPRangeFrom(from, to)
	}
	switch {
	case !r.IsValid():
		return r, errors.New("must go from a lower to a higher address of one family")
	case r.From().Is4In6() || r.From().IsMulticast() || r.To().IsMulticast():
		return r, errors.New("is not for interfaces: use plain unicast addresses")
	}
	return r, nil
}

func describe(r netipx.IPRange) string {
	if r.From() == r.To() {
		return r.From().String()
	}
	return r.String()
}
