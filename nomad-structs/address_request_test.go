package structs

import (
	"net/netip"
	"reflect"
	"testing"

	"github.com/shoenig/test/must"
)

func TestAddressRequest(t *testing.T) {
	network := NetworkResource{Mode: NetworkModeENI, CNI: &CNIConfig{Args: map[string]string{
		"berth.address": "10.0.0.5", "berth.sticky": "true", "IP": "10.0.0.6", "MAC": "02:00:00:00:00:01", "other": "x",
		"berth.eni.subnets": "subnet-a, subnet-b", "berth.eni.security_groups": "sg-a",
	}}}
	want := AddressRequest{
		Mode: NetworkModeENI, Fixed: netip.MustParseAddr("10.0.0.5"), Sticky: true, Supplied: "10.0.0.6", MAC: "02:00:00:00:00:01",
		Subnets: []string{"subnet-a", "subnet-b"}, SecurityGroups: []string{"sg-a"},
	}
	must.True(t, reflect.DeepEqual(want, network.AddressRequest()))
	must.ErrorContains(t, want.set(ArgAddress, "10.0.0"), "not an IP address")
	must.ErrorContains(t, want.set(ArgSticky, "yes"), "true or false")
}
