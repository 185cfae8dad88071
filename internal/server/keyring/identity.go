package keyring

import (
	"context"
	"slices"
	"time"

	"github.com/berth-scheduler/berth/internal/auth/identity"
	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/server/leadership"
	"github.com/berth-scheduler/berth/internal/server/state"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// AuthenticateWorkload returns the claims of a task's token for the cluster's
// API, as of a snapshot, in which its allocation lives. Any other token is errkind.Forbidden.
func (k *Keyring) AuthenticateWorkload(snapshot *state.Snapshot, token string) (*identity.Claims, error) {
	view := workloadView{snapshot}
	authenticator := identity.Authenticator{Keys: view, Allocations: view, Issuer: k.OIDCIssuer(), Audience: identity.APIAudience}
	return authenticator.Authenticate(token, time.Now())
}

// OIDCIssuer returns the iss of new tokens, or "".
func (k *Keyring) OIDCIssuer() string { return k.config.OIDCIssuer }

// CheckIntroduction returns why a token does not let a node join its pool at a time, or nil.
func CheckIntroduction(snapshot *state.Snapshot, token string, node *structs.Node, now time.Time) error {
	return identity.CheckIntroduction(workloadView{snapshot}, token, node.Name, node.NodePool, now)
}

// workloadView answers an identity.Authenticator's questions.
type workloadView struct{ snapshot *state.Snapshot }

func (v workloadView) PublicKey(id string) []byte {
	if key := v.snapshot.RootKey(id); key != nil {
		return key.Public
	}
	return nil
}

func (v workloadView) Lives(allocID string) bool { return Lives(v.snapshot.Alloc(allocID)) }

// Lives reports whether an allocation's identities count. That holds for one that is
// being stopped, too: its tasks may need theirs in order to shut down.
func Lives(alloc *structs.Allocation) bool {
	return alloc != nil && !alloc.Ended() && !alloc.Released && alloc.WaitsFor == ""
}

// Sign returns the tokens that a node asks for. The caller has checked that the request is that node's.
func (k *Keyring) Sign(ctx context.Context, node *structs.Node, request *rpc.SignRequest) (*rpc.Tokens, error) {
	// One snapshot has both, so a key never signs for an allocation that is newer than its retirement.
	snapshot := k.awaitFirstKey(ctx)
	alloc := snapshot.Alloc(request.AllocID)
	blocks, err := requestedIdentities(alloc, request)
	if err != nil {
		return nil, err
	}
	signer, err := k.signer(snapshot.ActiveRootKey())
	if err != nil {
		return nil, err
	}
	select {
	case k.signing <- struct{}{}:
		defer func() { <-k.signing }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	issuer := identity.Issuer{Region: k.config.Region, URL: k.OIDCIssuer()}
	tokens := map[string]string{}
	for name, block := range blocks {
		if node.FeatureLevel >= feature.IdentitiesExpire {
			block = new(*block)
			block.TTL = identity.TTL(block)
		}
		tokens[name], err = signer.Sign(issuer.Claims(alloc, request.Task, block, time.Now()))
		if err != nil {
			return nil, err
		}
	}
	return &rpc.Tokens{ByName: tokens}, nil
}

func requestedIdentities(alloc *structs.Allocation, request *rpc.SignRequest) (map[string]*structs.WorkloadIdentity, error) {
	if !Lives(alloc) || alloc.NodeID != request.Credentials.NodeID {
		return nil, errkind.New(errkind.Forbidden, "allocation %s has ended, or is not this node's", request.AllocID)
	}
	var exposed []*structs.WorkloadIdentity
	if task := alloc.Group().LookupTask(request.Task); task != nil {
		exposed = signable(task)
	}
	blocks := map[string]*structs.WorkloadIdentity{}
	for _, name := range request.Names {
		i := slices.IndexFunc(exposed, func(block *structs.WorkloadIdentity) bool { return identity.Name(block) == name })
		if i < 0 {
			return nil, errkind.New(errkind.Forbidden, "task %q exposes no identity %q", request.Task, name)
		}
		blocks[name] = exposed[i]
	}
	return blocks, nil
}

// signable returns the identities that a task can see, and the default one if its node needs that for templates.
func signable(task *structs.Task) []*structs.WorkloadIdentity {
	blocks := identity.Exposed(task)
	if len(task.Templates) == 0 {
		return blocks
	}
	all := identity.Blocks(task)
	isDefault := func(block *structs.WorkloadIdentity) bool { return identity.Name(block) == identity.DefaultName }
	if i := slices.IndexFunc(all, isDefault); i >= 0 {
		return append(blocks, all[i])
	}
	return append(blocks, &structs.WorkloadIdentity{})
}

// awaitFirstKey gives a new cluster's leader the moment it needs to make one.
func (k *Keyring) awaitFirstKey(ctx context.Context) *state.Snapshot {
	ctx, cancel := context.WithTimeout(ctx, leadership.Timeout)
	defer cancel()
	snapshot := k.config.Store.Snapshot()
	if snapshot.ActiveRootKey() != nil {
		return snapshot
	}
	return k.config.Store.Wait(ctx, state.KeysTopic, snapshot.IndexOf(state.KeysTopic))
}
