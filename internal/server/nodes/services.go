package nodes

import (
	"context"
	"slices"
	"strings"
	"unicode"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/server/state"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// LookupService returns a service's registrations as of this server's state, so it needs no leader.
func (s *Service) LookupService(_ context.Context, namespace, name string) (structs.KnownService, error) {
	snapshot := s.config.Store.Snapshot()
	if snapshot.Cluster().ID == "" {
		return structs.KnownService{}, errkind.New(errkind.Unavailable, "this server knows no services until it has heard from a leader")
	}
	if snapshot.Namespace(namespace) == nil { // DNS does not keep the case of a name
		for other := range snapshot.Namespaces("") {
			if strings.EqualFold(other.Name, namespace) {
				namespace = other.Name
				break
			}
		}
	}
	found := structs.KnownService{Instances: snapshot.ServiceInstances(namespace, name)}
	if service := snapshot.VirtualService(namespace, name); service != nil {
		found.Virtual = service.Virtual
	}
	return found, nil
}

func (s *Service) reportServices(ctx context.Context, request *rpc.ServicesRequest) (*rpc.ServicesReceipt, error) {
	snapshot := s.config.Store.Snapshot()
	node, err := identify(snapshot, &request.Credentials)
	if err != nil {
		return nil, err
	}
	command, receipt := &state.ReportServices{NodeID: node.ID}, &rpc.ServicesReceipt{}
	for _, report := range request.Reports {
		switch alloc := snapshot.Alloc(report.AllocID); {
		case alloc == nil || alloc.NodeID != node.ID || !alloc.Live():
		case alloc.ClientStatus == structs.AllocClientUnknown:
			receipt.Premature = append(receipt.Premature, alloc.ID)
		default:
			report.Services = admissibleServices(alloc, report.Services)
			command.Reports = append(command.Reports, report)
		}
	}
	if len(command.Reports) > 0 {
		_, err = s.config.Write(ctx, command)
	}
	return receipt, err
}

// admissibleServices leaves out what the allocation's job does not declare. That is
// no error: the node may not have seen an update in place yet, and will report again.
func admissibleServices(alloc *structs.Allocation, reported []structs.ServiceRegistration) (admitted []structs.ServiceRegistration) {
	var declared []*structs.Service
	for _, service := range alloc.Group().AllServices() {
		declared = append(declared, service)
	}
	for _, r := range reported {
		if len(admitted) < len(declared) && wellFormed(&r, alloc.ID) &&
			slices.ContainsFunc(declared, func(s *structs.Service) bool { return s.MayBeNamed(r.ServiceName) }) &&
			!slices.ContainsFunc(admitted, func(earlier structs.ServiceRegistration) bool { return earlier.ID == r.ID }) {
			admitted = append(admitted, r)
		}
	}
	return admitted
}

func wellFormed(r *structs.ServiceRegistration, allocID string) bool {
	return r.ServiceName != "" && strings.HasPrefix(r.ID, structs.ServiceIDPrefix(allocID)) &&
		!strings.ContainsFunc(r.ID+r.ServiceName+r.Address, unicode.IsControl) && r.Port == int(uint16(r.Port)) &&
		slices.Contains([]string{structs.ServicePassing, structs.ServiceWarning, structs.ServiceCritical}, r.Status)
}

func (s *Service) lookupForNode(ctx context.Context, _ *rpc.Peer, request *rpc.LookupRequest) (*rpc.Instances, error) {
	if _, err := identify(s.config.Store.Snapshot(), &request.Credentials); err != nil {
		return nil, err
	}
	found, err := s.LookupService(ctx, request.Namespace, request.Name)
	answer := &rpc.Instances{Virtual: found.Virtual}
	for _, stored := range found.Instances { // that slice is shared
		shown := *stored
		shown.Meta = nil
		answer.Services = append(answer.Services, &shown)
	}
	return answer, err
}
