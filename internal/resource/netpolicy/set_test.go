package netpolicy

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"github.com/shoenig/test"
	"github.com/shoenig/test/must"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

type (
	policy = structs.NetworkPolicy
	rules  = []structs.NetworkRule
)

var (
	db       = End{Identity: Identity{"prod", "db", "main"}, Declared: []uint16{5432}}
	web      = End{Identity: Identity{"prod", "api", "web"}}
	worker   = End{Identity: Identity{"prod", "api", "worker"}}
	stranger = End{Identity: Identity{"other", "api", "web"}}
	office   = End{Addr: netip.MustParseAddr("10.1.2.3")}
	internet = End{Addr: netip.MustParseAddr("2001:db8::1")}
	private  = []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}
)

func TestWhoReachesTheCallee(t *testing.T) {
	all, none, sql := Ports{All: true}, Ports{}, Ports{List: []uint16{5432}}
	callers := []End{web, worker, stranger, office, internet}
	for name, c := range map[string]struct {
		policies []*policy
		want     []Ports // for each caller
	}{
		"no policy":            {nil, []Ports{all, all, sql, all, all}},
		"another job's":        {[]*policy{{Job: "api", Ingress: rules{{}}}}, []Ports{all, all, sql, all, all}},
		"another group's":      {[]*policy{{Group: "backup", Ingress: rules{{}}}}, []Ports{all, all, sql, all, all}},
		"only its own egress":  {[]*policy{{Job: "db", Egress: rules{{}}}}, []Ports{all, all, sql, all, all}},
		"nobody":               {[]*policy{{Ingress: rules{{}}}}, []Ports{none, none, none, none, none}},
		"a job":                {[]*policy{{Job: "db", Ingress: rules{{Job: "api"}}}}, []Ports{all, all, none, none, none}},
		"a group, on a port":   {[]*policy{{Ingress: rules{{Group: "web", Ports: sql.List}}}}, []Ports{sql, none, none, none, none}},
		"another namespace":    {[]*policy{{Ingress: rules{{Namespace: "other"}}}}, []Ports{none, none, all, none, none}},
		"every namespace":      {[]*policy{{Ingress: rules{{Namespace: "*", Group: "web"}}}}, []Ports{all, none, all, none, none}},
		"addresses":            {[]*policy{{Ingress: rules{{CIDRs: private}}}}, []Ports{none, none, none, all, none}},
		"anybody, on a port":   {[]*policy{{Ingress: rules{{Ports: sql.List}}}}, []Ports{sql, sql, sql, sql, sql}},
		"policies add up":      {[]*policy{{Ingress: rules{{}}}, {Job: "db", Ingress: rules{{Group: "web"}}}}, []Ports{all, none, none, none, none}},
		"the caller's egress":  {[]*policy{{Job: "api", Group: "web", Egress: rules{{CIDRs: private}}}}, []Ports{none, all, sql, all, all}},
		"both ends must agree": {[]*policy{{Ingress: rules{{Job: "api", Ports: []uint16{80, 5432}}}, Egress: rules{{Ports: []uint16{443, 5432}}}}}, []Ports{sql, sql, none, none, none}},
	} {
		for _, p := range c.policies {
			p.Namespace = "prod"
		}
		set := NewSet(slices.Values(c.policies))
		for i, caller := range callers {
			got := set.Allowed(caller, db)
			test.True(t, got.Equal(c.want[i]), test.Sprintf("%s: %v reaches %v", name, caller, got))
		}
	}
}

func TestCheckAndOpeningsAgreeWithAllowed(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	choices := rules{
		{}, {Job: "api"}, {Namespace: "*", Ports: []uint16{80}}, {Ports: []uint16{5432}}, {CIDRs: private},
		{CIDRs: private, Ports: []uint16{80, 443}}, {Namespace: "prod", Job: "db", Ports: []uint16{443, 5432}},
	}
	some := func() (picked rules) {
		for range random.IntN(3) {
			picked = append(picked, choices[random.IntN(len(choices))])
		}
		return picked
	}
	ends := []End{db, web, worker, stranger, office, internet}
	for range 200 {
		set := NewSet(slices.Values([]*policy{
			{Namespace: "prod", Ingress: some(), Egress: some()}, {Namespace: "prod", Job: "db", Ingress: some(), Egress: some()},
			{Namespace: "other", Group: "web", Ingress: some(), Egress: some()},
		}))
		for _, own := range ends[:4] {
			for _, peer := range ends {
				for _, port := range []uint16{0, 80, 443, 5432} {
					in, out := set.Allowed(peer, own).Has(port), set.Allowed(own, peer).Has(port)
					must.Eq(t, in, set.Check(peer, own, port).Allowed())
					opens := func(o Opening) bool { return o.CIDR.Contains(peer.Addr) && o.Ports.Has(port) }
					if peer.IsOutsider() {
						must.Eq(t, in, slices.ContainsFunc(set.Openings(Ingress, own.Identity), opens))
						must.Eq(t, out, slices.ContainsFunc(set.Openings(Egress, own.Identity), opens))
					}
				}
			}
		}
	}
}

func TestDeclared(t *testing.T) {
	group := &structs.TaskGroup{
		Networks: []*structs.NetworkResource{{
			ReservedPorts: []structs.Port{{Value: 80, To: 8080}, {Value: 53}}, DynamicPorts: []structs.Port{{To: 9090}, {To: -1}},
		}},
		Services: []*structs.Service{{PortLabel: "9001"}, {PortLabel: "http"}, {PortLabel: "22", Address: "elsewhere.example"}},
	}
	must.Eq(t, []uint16{53, 8080, 9001, 9090}, Declared(group, nil))
	must.Eq(t, []uint16{53, 8080, 9001, 9090, 25000}, Declared(group, []structs.AllocatedPort{{Value: 25000, To: -1}, {Value: 25001, To: 9090}}))
}
