package network

import (
	"cmp"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/internal/api"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const noRegistrations = "No service registrations found"

func ServiceCommand() *cobra.Command {
	return cli.NewGroup("service", "Look at the services that allocations have registered",
		newServiceListCommand(), newServiceInfoCommand(), newServiceDeleteCommand())
}

func newServiceListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List the services with their tags",
		Example: "berth service list -namespace '*'",
		Args:    cli.Takes(0, 0),
	}
	cli.AddFormatFlags(cmd)
	return cli.Connected(cmd, func(s *cli.Session, _ []string) error {
		namespaces, err := cli.Fetch[[]api.ServiceNamespace](s, "services", nil)
		switch {
		case err != nil:
			return err
		case s.WantsData():
			return s.PrintData(namespaces)
		case len(namespaces) == 0:
			s.Linef(noRegistrations)
		default:
			s.Table(serviceTable(namespaces, s.Client.Namespace == api.AllNamespaces))
		}
		return nil
	})
}

func serviceTable(namespaces []api.ServiceNamespace, namespaced bool) cli.Table {
	t := cli.Table{{"Namespace", "Service Name", "Tags"}}
	for _, list := range namespaces {
		for _, service := range list.Services {
			t.Add(list.Namespace, service.ServiceName, tagList(service.Tags))
		}
	}
	if !namespaced {
		t.Drop("Namespace")
	}
	return t
}

func tagList(tags []string) string { return "[" + strings.Join(tags, ",") + "]" }

func newServiceInfoCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "info SERVICE",
		Short: "Show where a service's instances are, and whether their checks pass",
		Example: `berth service info api
			berth service info -passing -json api`,
		Args: cli.Takes(1, 1),
	}
	passing := cmd.Flags().Bool("passing", false, "Show only the instances whose checks pass")
	cli.AddPageFlags(cmd)
	cli.AddVerboseFlag(cmd)
	cli.AddFormatFlags(cmd)
	return cli.Connected(cmd, func(s *cli.Session, args []string) error {
		name, err := findService(s, args[0])
		if err != nil {
			return err
		}
		err = cli.ShowList(s, "service/"+url.PathEscape(name), url.Values{"passing": cli.FlagValue(*passing)},
			noRegistrations, func(list []structs.ServiceRegistration) { showRegistrations(s, list) })
		if err == nil && !s.WantsData() {
			showVirtualAddress(s, name)
		}
		return err
	})
}

// showVirtualAddress says nothing if the service is unknown, or the cluster is too old to have such addresses.
func showVirtualAddress(s *cli.Session, name string) {
	virtual, err := cli.Fetch[api.VirtualAddress](s, "virtual-address/"+url.PathEscape(name), nil)
	if err != nil {
		return
	}
	host := virtual.ServiceName + ".virtual.berth"
	if virtual.Namespace != structs.DefaultNamespace {
		host = virtual.ServiceName + ".virtual." + virtual.Namespace + ".ns.berth"
	}
	addresses := strings.Join(virtual.Addresses, " ")
	s.Linef("")
	s.Fields(cli.Table{{"Virtual Name", host}, {"Virtual Addresses", cmp.Or(addresses, "none: "+virtual.Problem)}})
}

// findService completes a name, and moves the session to its namespace. A name
// that nothing starts with is that of a service without instances.
func findService(s *cli.Session, prefix string) (string, error) {
	type match struct{ namespace, name string }
	namespaces, err := cli.Fetch[[]api.ServiceNamespace](s, "services", url.Values{"prefix": {prefix}})
	if err != nil {
		return "", err
	}
	var matches []match
	for _, list := range namespaces {
		for _, service := range list.Services {
			matches = append(matches, match{list.Namespace, service.ServiceName})
		}
	}
	matches = cli.PreferExact(matches, func(m match) bool { return m.name == prefix })
	if len(matches) == 0 && prefix != "" && s.Client.Namespace != api.AllNamespaces {
		return prefix, nil
	}
	found, err := cli.Only(matches, "service", prefix, s.Hint("service list", ""),
		func(m match) string { return m.name + "  in -namespace " + m.namespace })
	s.Client.Namespace = found.namespace
	return found.name, err
}

func showRegistrations(s *cli.Session, instances []structs.ServiceRegistration) {
	if !s.Verbose {
		t := cli.Table{{"Job ID", "Address", "Tags", "Node ID", "Alloc ID", "Status"}}
		for _, r := range instances {
			t.Add(r.JobID, serviceAddress(r), tagList(r.Tags), s.ID(r.NodeID), s.ID(r.AllocID), r.Status)
		}
		s.Table(t)
		return
	}
	for i, r := range instances {
		if i > 0 {
			s.Linef("")
		}
		t := cli.Table{
			{"ID", r.ID}, {"Service Name", r.ServiceName}, {"Namespace", r.Namespace}, {"Job ID", r.JobID}, {"Alloc ID", r.AllocID},
			{"Node ID", r.NodeID}, {"Datacenter", r.Datacenter}, {"Address", serviceAddress(r)}, {"Tags", tagList(r.Tags)},
			{"Status", r.Status}, {"Weight", strconv.Itoa(r.Weight)},
		}
		for _, key := range cli.SortedKeys(r.Meta) {
			t.Add("Meta "+key, r.Meta[key])
		}
		s.Fields(t)
	}
}

func serviceAddress(r structs.ServiceRegistration) string {
	if r.Port == 0 {
		return r.Address
	}
	return net.JoinHostPort(r.Address, strconv.Itoa(r.Port))
}

func newServiceDeleteCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "delete SERVICE ID",
		Short: "Remove one registration of a service",
		Long: "Remove one registration of a service. It returns when its node next reports on the allocation's services,\n" +
			"as after a change in their health. To end an instance for good, stop its allocation.",
		Example: "berth service delete api _nomad-task-5e3a81c2-6f0d-47c1-9d3e-0b7a52c4e918-group-api-api-http",
		Args:    cli.Takes(2, 2),
	}
	return cli.Connected(cmd, func(s *cli.Session, args []string) error {
		if err := s.Client.Delete(s.Ctx, "service/"+url.PathEscape(args[0])+"/"+url.PathEscape(args[1]), nil, nil); err != nil {
			return fmt.Errorf("%w\nList the IDs with: %s", err, s.Hint("service info -verbose", args[0]))
		}
		s.Linef("Successfully deleted service registration")
		return nil
	})
}
