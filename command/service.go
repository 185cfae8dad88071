package command

import (
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/internal/api"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const noRegistrations = "No service registrations found"

func newServiceCommand() *cobra.Command {
	return newGroup("service", "Look at the services that allocations have registered",
		newServiceListCommand(), newServiceInfoCommand(), newServiceDeleteCommand())
}

func newServiceListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List the services with their tags",
		Example: "berth service list -namespace '*'",
		Args:    takes(0, 0),
	}
	addFormatFlags(cmd)
	return connected(cmd, func(s *session, _ []string) error {
		namespaces, err := fetch[[]api.ServiceNamespace](s, "services", nil)
		switch {
		case err != nil:
			return err
		case s.wantsData():
			return s.printData(namespaces)
		case len(namespaces) == 0:
			s.linef(noRegistrations)
		default:
			s.table(serviceTable(namespaces, s.client.Namespace == api.AllNamespaces))
		}
		return nil
	})
}

func serviceTable(namespaces []api.ServiceNamespace, namespaced bool) table {
	t := table{{"Namespace", "Service Name", "Tags"}}
	for _, list := range namespaces {
		for _, service := range list.Services {
			t.add(list.Namespace, service.ServiceName, tagList(service.Tags))
		}
	}
	if !namespaced {
		t.drop("Namespace")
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
		Args: takes(1, 1),
	}
	passing := cmd.Flags().Bool("passing", false, "Show only the instances whose checks pass")
	addPageFlags(cmd)
	addVerboseFlag(cmd)
	addFormatFlags(cmd)
	return connected(cmd, func(s *session, args []string) error {
		name, err := s.findService(args[0])
		if err != nil {
			return err
		}
		return showList(s, "service/"+url.PathEscape(name), url.Values{"passing": flagValue(*passing)}, noRegistrations, s.showRegistrations)
	})
}

// findService completes a name, and moves the session to its namespace. A name
// that nothing starts with is that of a service without instances.
func (s *session) findService(prefix string) (string, error) {
	type match struct{ namespace, name string }
	namespaces, err := fetch[[]api.ServiceNamespace](s, "services", url.Values{"prefix": {prefix}})
	if err != nil {
		return "", err
	}
	var matches []match
	for _, list := range namespaces {
		for _, service := range list.Services {
			matches = append(matches, match{list.Namespace, service.ServiceName})
		}
	}
	matches = preferExact(matches, func(m match) bool { return m.name == prefix })
	if len(matches) == 0 && prefix != "" && s.client.Namespace != api.AllNamespaces {
		return prefix, nil
	}
	found, err := only(matches, "service", prefix, s.hint("service list", ""),
		func(m match) string { return m.name + "  in -namespace " + m.namespace })
	s.client.Namespace = found.namespace
	return found.name, err
}

func (s *session) showRegistrations(instances []structs.ServiceRegistration) {
	if !s.verbose {
		t := table{{"Job ID", "Address", "Tags", "Node ID", "Alloc ID", "Status"}}
		for _, r := range instances {
			t.add(r.JobID, serviceAddress(r), tagList(r.Tags), s.id(r.NodeID), s.id(r.AllocID), r.Status)
		}
		s.table(t)
		return
	}
	for i, r := range instances {
		if i > 0 {
			s.linef("")
		}
		t := table{
			{"ID", r.ID}, {"Service Name", r.ServiceName}, {"Namespace", r.Namespace}, {"Job ID", r.JobID}, {"Alloc ID", r.AllocID},
			{"Node ID", r.NodeID}, {"Datacenter", r.Datacenter}, {"Address", serviceAddress(r)}, {"Tags", tagList(r.Tags)},
			{"Status", r.Status}, {"Weight", strconv.Itoa(r.Weight)},
		}
		for _, key := range sortedKeys(r.Meta) {
			t.add("Meta "+key, r.Meta[key])
		}
		s.fields(t)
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
		Args:    takes(2, 2),
	}
	return connected(cmd, func(s *session, args []string) error {
		if err := s.client.Delete(s.ctx, "service/"+url.PathEscape(args[0])+"/"+url.PathEscape(args[1]), nil, nil); err != nil {
			return fmt.Errorf("%w\nList the IDs with: %s", err, s.hint("service info -verbose", args[0]))
		}
		s.linef("Successfully deleted service registration")
		return nil
	})
}
