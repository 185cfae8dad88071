package uplink

import (
	"context"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

var errPremature = errkind.New(errkind.Unavailable, "the servers have yet to hear that an allocation is still running")

// sendServicesAndHealth sends the allocations' services and their health.
func (u *Uplink) sendServicesAndHealth(ctx context.Context) error {
	err := u.flushHealth(ctx)
	if errkind.KindOf(err) == errkind.NotFound {
		u.Reregister()
	}
	return err
}

// flushHealth sends an allocation's health only after the services that were due before it. So a
// replacement is in the registry by the time that its health lets another allocation go.
func (u *Uplink) flushHealth(ctx context.Context) error {
	for {
		health := u.Services.Health.Due(maxBatch)
		reports := u.Services.Reports.Due(maxBatch)
		if len(health)+len(reports) == 0 {
			return nil
		}
		full := len(reports) == maxBatch
		premature, err := u.sendServices(ctx, reports)
		if err != nil {
			return err
		}
		for _, id := range premature {
			delete(health, id)
		}
		if !full {
			err = u.sendHealth(ctx, health)
		}
		if err != nil {
			return err
		} else if len(premature) > 0 {
			return errPremature
		}
	}
}

func (u *Uplink) sendServices(ctx context.Context, due map[string]*structs.ServiceReport) (premature []string, err error) {
	if len(due) == 0 {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	receipt, err := rpc.ReportServices.Call(ctx, u.RPC, &rpc.ServicesRequest{Credentials: u.Credentials, Reports: messages(due)})
	if err != nil {
		return nil, err
	}
	for _, id := range receipt.Premature {
		delete(due, id)
	}
	u.Services.Reports.Acknowledge(due)
	return receipt.Premature, nil
}

func (u *Uplink) sendHealth(ctx context.Context, due map[string]*structs.AllocHealth) error {
	if len(due) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, err := rpc.ReportHealth.Call(ctx, u.RPC, &rpc.HealthRequest{Credentials: u.Credentials, Verdicts: messages(due)})
	if err == nil {
		u.Services.Health.Acknowledge(due)
	}
	return err
}

func messages[T any](due map[string]*T) (list []T) {
	for _, message := range due {
		list = append(list, *message)
	}
	return list
}

// LookupService asks the server that the node is connected to what it knows of a service.
func (u *Uplink) LookupService(ctx context.Context, namespace, name string) (structs.KnownService, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	answer, err := rpc.LookupService.Call(ctx, u.RPC, &rpc.LookupRequest{Credentials: u.Credentials, Namespace: namespace, Name: name})
	if err != nil {
		return structs.KnownService{}, err
	}
	return structs.KnownService{Instances: answer.Services, Virtual: answer.Virtual}, nil
}
