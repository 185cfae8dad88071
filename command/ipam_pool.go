package command

import (
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/internal/api"
	apiclient "github.com/berth-scheduler/berth/internal/api/client"
	"github.com/berth-scheduler/berth/internal/resource/ipam"
	"github.com/berth-scheduler/berth/internal/spec/objectfile/poolspec"
)

func newIPPoolApplyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "apply FILE",
		Short: "Create or change address pools",
		Long: `Create or change the address pools of a file in HCL or JSON (- is stdin) such as:

  pool "backend" {
    network     = "cni/backend"
    addresses   = ["10.60.0.10-10.60.0.40", "10.60.1.0/28"]
    prefix      = 16
    exclude     = ["10.60.0.13"]   # optional, like the rest
    gateway     = "10.60.0.1"
    zone        = "us-east-1a"
    reuse_delay = "30s"
  }

A mistake in the file changes nothing. Pools that the file does not name stay as they are.`,
		Example:           "berth ipam pool apply pools.hcl",
		Args:              takes(1, 1),
		ValidArgsFunction: completesFiles,
	}
	return connected(cmd, func(s *session, args []string) error {
		name, text, err := readInput(cmd, args[0])
		if err != nil {
			return err
		}
		pools, err := poolspec.Parse(name, text)
		if err != nil {
			return err
		}
		return s.applyPools(pools)
	})
}

// applyPools tries refused pools again once others have gone in, since those
// may have given up the addresses that were in the way.
func (s *session) applyPools(pools []poolspec.Pool) error {
	var refused []poolspec.Pool
	var conflicts []error
	for _, pool := range pools {
		err := s.client.Put(s.ctx, api.IPPoolPath(pool.Name), nil, pool.IPPool, nil)
		if apiclient.HasStatus(err, http.StatusConflict) {
			refused = append(refused, pool)
			conflicts = append(conflicts, fmt.Errorf("%s: %w", pool.Place, err))
			continue
		}
		if err != nil {
			return errors.Join(append(conflicts, err)...)
		}
		usable, _ := ipam.Usable(pool.IPPool) // Parse has checked it
		noun := "addresses"
		if usable.Size() == 1 {
			noun = "address"
		}
		s.linef("Applied pool %q: %s %s on %s", pool.Name, addressCount(usable.Size()), noun, pool.Network)
		s.warnIfUnoffered(pool.Network)
	}
	if len(refused) == len(pools) {
		return errors.Join(conflicts...)
	}
	return s.applyPools(refused)
}

// warnIfUnoffered catches a misspelt network. A caller who may not read nodes gets no warning.
func (s *session) warnIfUnoffered(mode string) {
	filter := "any NodeResources.Networks as network { network.Mode == " + strconv.Quote(mode) + " }"
	if nodes, err := fetch[[]api.NodeStub](s, "nodes", url.Values{"filter": {filter}, "per_page": {"1"}}); err == nil && len(nodes) == 0 {
		s.warn(fmt.Sprintf("no node offers %s yet: compare the name with those in \"berth node status\"", mode))
	}
}

func addressCount(n int64) string {
	if n == math.MaxInt64 {
		return "2^63+"
	}
	return strconv.FormatInt(n, 10)
}

func newIPPoolDeleteCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "delete NAME",
		Short:             "Delete an address pool of which nothing is held or kept",
		Example:           "berth ipam pool delete backend",
		Args:              takes(1, 1),
		ValidArgsFunction: completesIPPools,
	}
	return connected(cmd, func(s *session, args []string) error {
		if err := s.client.Delete(s.ctx, api.IPPoolPath(args[0]), nil, nil); err != nil {
			return err
		}
		s.linef("Deleted pool %q", args[0])
		return nil
	})
}

func newIPPoolStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "status [NAME]",
		Aliases: []string{"list"},
		Short:   "List the address pools, or show one with its claims",
		Example: `berth ipam pool status
			berth ipam pool status backend`,
		Args:              takes(0, 1),
		ValidArgsFunction: completesIPPools,
	}
	cmd.Flags().Bool("short", false, "Leave out the claims")
	addPageFlags(cmd)
	addVerboseFlag(cmd)
	addFormatFlags(cmd)
	return connected(cmd, func(s *session, args []string) error {
		if len(args) > 0 {
			return showIPPool(s, args[0])
		}
		return showList(s, "ipam/pools", url.Values{}, "No address pools found", func(pools []api.IPPool) {
			t := table{{"Name", "Network", "Zone", "Total", "Used", "Cooling", "Stranded", "Free"}}
			for _, p := range pools {
				t.add(p.Name, p.Network, p.Zone, addressCount(p.Total), p.Used, p.Cooling, p.Stranded, addressCount(p.Free))
			}
			s.table(t)
		})
	})
}

func showIPPool(s *session, name string) error {
	pool, err := fetch[api.IPPool](s, api.IPPoolPath(name), nil)
	if err != nil {
		return err
	}
	if s.wantsData() {
		return s.printData(pool)
	}
	var t table
	t.add("Name", pool.Name)
	t.add("Network", pool.Network)
	t.add("Addresses", strings.Join(pool.Addresses, ", "))
	t.add("Exclude", strings.Join(pool.Exclude, ", "))
	t.add("Prefix", pool.Prefix)
	t.add("Gateway", pool.Gateway)
	t.add("Zone", pool.Zone)
	t.add("Reuse Delay", time.Duration(pool.ReuseDelay))
	if pool.Subnet != "" {
		t.add("VPC", pool.VPC)
		t.add("Problem", pool.Problem)
	}
	s.fields(t)
	usage := table{{"Total", "Used", "Cooling", "Stranded", "Free"}}
	usage.add(addressCount(pool.Total), pool.Used, pool.Cooling, pool.Stranded, addressCount(pool.Free))
	s.section("Usage", usage)
	if s.is("short") {
		return nil
	}
	query := url.Values{"namespace": {api.AllNamespaces}, "pool": {pool.Name}}
	err = showList(s, "ipam/claims", query, "", func(claims []api.AddressClaim) {
		s.heading("Claims")
		s.showClaims(claims)
	})
	if apiclient.HasStatus(err, http.StatusForbidden) {
		s.warn("claims are left out: they need read-job in a namespace")
		return nil
	}
	return err
}

var completesIPPools = completesWith(func(s *session, prefix string) (names []string) {
	pools, _ := fetch[[]api.IPPool](s, "ipam/pools", byPrefix(prefix)) // a shell has nowhere to show an error
	for _, pool := range pools {
		names = append(names, pool.Name)
	}
	return names
})
