package network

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

	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/internal/api"
	apiclient "github.com/berth-scheduler/berth/internal/api/client"
	"github.com/berth-scheduler/berth/internal/resource/ipam"
	"github.com/berth-scheduler/berth/internal/spec/objectfile"
	structs "github.com/berth-scheduler/berth/nomad-structs"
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
		Args:              cli.Takes(1, 1),
		ValidArgsFunction: cli.CompletesFiles,
	}
	return cli.Connected(cmd, func(s *cli.Session, args []string) error {
		name, text, err := cli.ReadInput(cmd, args[0])
		if err != nil {
			return err
		}
		pools, err := objectfile.IPPool.ParseAll(name, text)
		if err != nil {
			return err
		}
		return applyPools(s, pools)
	})
}

// applyPools tries refused pools again once others have gone in, since those
// may have given up the addresses that were in the way.
func applyPools(s *cli.Session, pools []objectfile.Placed[structs.IPPool]) error {
	var refused []objectfile.Placed[structs.IPPool]
	var conflicts []error
	for _, pool := range pools {
		err := s.Client.Put(s.Ctx, api.IPPoolPath(pool.Object.Name), nil, pool.Object, nil)
		if apiclient.HasStatus(err, http.StatusConflict) {
			refused = append(refused, pool)
			conflicts = append(conflicts, fmt.Errorf("%s: %w", pool.At, err))
			continue
		}
		if err != nil {
			return errors.Join(append(conflicts, err)...)
		}
		usable, _ := ipam.Usable(pool.Object) // Parse has checked it
		noun := "addresses"
		if usable.Size() == 1 {
			noun = "address"
		}
		s.Linef("Applied pool %q: %s %s on %s", pool.Object.Name, AddressCount(usable.Size()), noun, pool.Object.Network)
		warnIfUnoffered(s, pool.Object.Network)
	}
	if len(refused) == len(pools) {
		return errors.Join(conflicts...)
	}
	return applyPools(s, refused)
}

// warnIfUnoffered catches a misspelt network. A caller who may not read nodes gets no warning.
func warnIfUnoffered(s *cli.Session, mode string) {
	filter := "any NodeResources.Networks as network { network.Mode == " + strconv.Quote(mode) + " }"
	if nodes, err := cli.Fetch[[]api.NodeStub](s, "nodes", url.Values{"filter": {filter}, "per_page": {"1"}}); err == nil &&
		len(nodes) == 0 {
		s.Warn(fmt.Sprintf("no node offers %s yet: compare the name with those in \"berth node status\"", mode))
	}
}

func AddressCount(n int64) string {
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
		Args:              cli.Takes(1, 1),
		ValidArgsFunction: completesIPPools,
	}
	return cli.Connected(cmd, func(s *cli.Session, args []string) error {
		if err := s.Client.Delete(s.Ctx, api.IPPoolPath(args[0]), nil, nil); err != nil {
			return err
		}
		s.Linef("Deleted pool %q", args[0])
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
		Args:              cli.Takes(0, 1),
		ValidArgsFunction: completesIPPools,
	}
	cmd.Flags().Bool("short", false, "Leave out the claims")
	cli.AddPageFlags(cmd)
	cli.AddVerboseFlag(cmd)
	cli.AddFormatFlags(cmd)
	return cli.Connected(cmd, func(s *cli.Session, args []string) error {
		if len(args) > 0 {
			return showIPPool(s, args[0])
		}
		return cli.ShowList(s, "ipam/pools", url.Values{}, "No address pools found", func(pools []api.IPPool) {
			t := cli.Table{{"Name", "Network", "Zone", "Total", "Used", "Cooling", "Stranded", "Free"}}
			for _, p := range pools {
				t.Add(p.Name, p.Network, p.Zone, AddressCount(p.Total), p.Used, p.Cooling, p.Stranded, AddressCount(p.Free))
			}
			s.Table(t)
		})
	})
}

func showIPPool(s *cli.Session, name string) error {
	pool, err := cli.Fetch[api.IPPool](s, api.IPPoolPath(name), nil)
	if err != nil {
		return err
	}
	if s.WantsData() {
		return s.PrintData(pool)
	}
	var t cli.Table
	t.Add("Name", pool.Name)
	t.Add("Network", pool.Network)
	t.Add("Addresses", strings.Join(pool.Addresses, ", "))
	t.Add("Exclude", strings.Join(pool.Exclude, ", "))
	t.Add("Prefix", pool.Prefix)
	t.Add("Gateway", pool.Gateway)
	t.Add("Zone", pool.Zone)
	t.Add("Reuse Delay", time.Duration(pool.ReuseDelay))
	if pool.Subnet != "" {
		t.Add("VPC", pool.VPC)
		t.Add("Problem", pool.Problem)
	}
	s.Fields(t)
	usage := cli.Table{{"Total", "Used", "Cooling", "Stranded", "Free"}}
	usage.Add(AddressCount(pool.Total), pool.Used, pool.Cooling, pool.Stranded, AddressCount(pool.Free))
	s.Section("Usage", usage)
	if s.Is("short") {
		return nil
	}
	query := url.Values{"namespace": {api.AllNamespaces}, "pool": {pool.Name}}
	err = cli.ShowList(s, "ipam/claims", query, "", func(claims []api.AddressClaim) {
		s.Heading("Claims")
		showClaims(s, claims)
	})
	if apiclient.HasStatus(err, http.StatusForbidden) {
		s.Warn("claims are left out: they need read-job in a namespace")
		return nil
	}
	return err
}

var completesIPPools = cli.CompletesWith(func(s *cli.Session, prefix string) (names []string) {
	pools, _ := cli.Fetch[[]api.IPPool](s, "ipam/pools", cli.ByPrefix(prefix)) // a shell has nowhere to show an error
	for _, pool := range pools {
		names = append(names, pool.Name)
	}
	return names
})
