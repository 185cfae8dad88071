package keyring

import (
	"cmp"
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
	view := workloadView{publicKeys{snapshot}, k}
	authenticator := identity.Authenticator{Keys: view, Allocations: view, Issuer: k.OIDCIssuer(), Audience: identity.APIAudience}
	return authenticator.Authenticate(token, time.Now())
}

// OIDCIssuer returns the iss of new tokens, or "".
func (k *Keyring) OIDCIssuer() string { return k.config.OIDCIssuer }

// CheckIntroduction returns why a token does not let a node join its pool at a time, or nil.
func CheckIntroduction(snapshot *state.Snapshot, token string, node *structs.Node, now time.Time) error {
	return identity.CheckIntroduction(publicKeys{snapshot}, token, node.Name, node.NodePool, now)
}

// publicKeys are the identity.Keys of one state.
type publicKeys struct{ snapshot *state.Snapshot }

func (v publicKeys) PublicKey(id string) []byte {
	if key := v.snapshot.RootKey(id); key != nil {
		return key.Public
	}
	return nil
}

// workloadView answers an identity.Authenticator's questions.
type workloadView struct {
	publicKeys
	keyring *Keyring
}

func (v workloadView) TemplateKey(allocID, name string) (identity.NodeKey, error) {
	alloc := v.snapshot.Alloc(allocID)
	if !Lives(alloc) {
		return nil, nil
	}
	task, node := alloc.Group().LookupTask(name), v.snapshot.NodeRecord(alloc.NodeID)
	if task == nil || len(task.Templates) == 0 || node == nil {
		return nil, nil
	}
	return v.keyring.nodeKey(v.snapshot, node)
}

func (v workloadView) Lives(allocID string) bool { return Lives(v.snapshot.Alloc(allocID)) }

// Lives reports whether an allocation's identities count. That holds for one that is
// being stopped, too: its tasks may need theirs in order to shut down.
func Lives(alloc *structs.Allocation) bool {
	return alloc != nil && !alloc.Ended() && !alloc.Released && alloc.WaitsFor == ""
}

// NodeKey returns the key with which a node signs for its tasks' templates. The caller has checked that the node asks.
func (k *Keyring) NodeKey(ctx context.Context, node *state.NodeRecord) (identity.NodeKey, error) {
	snapshot := k.awaitFirstKey(ctx)
	if !snapshot.Has(feature.NodeKeys) {
		return nil, errkind.New(errkind.Invalid, "nodes get keys once every server is upgraded")
	}
	return k.nodeKey(snapshot, node)
}

func (k *Keyring) nodeKey(snapshot *state.Snapshot, node *state.NodeRecord) (identity.NodeKey, error) {
	root, err := k.open(snapshot.ActiveRootKey())
	if err != nil {
		return nil, err
	}
	return identity.DeriveNodeKey(root.private, node.Node.ID, node.SecretHash)
}

// Busy reports whether Sign would have to wait for a processor.
func (k *Keyring) Busy() bool { return len(k.signing) == cap(k.signing) }

// Sign puts the tokens of each of a node's tasks, or a refusal, at the same place in answers. It
// skips those that have tokens already. The caller has checked that the request is that node's.
func (k *Keyring) Sign(ctx context.Context, node *structs.Node, tasks []rpc.TaskIdentities, answers []rpc.Tokens) error {
	select {
	case k.signing <- struct{}{}:
		defer func() { <-k.signing }()
	case <-ctx.Done():
		return ctx.Err()
	}
	// One snapshot has both, so a key never signs for an allocation that is newer than its retirement.
	snapshot := k.awaitFirstKey(ctx)
	for i, task := range tasks {
		if answers[i].ByName != nil {
			continue
		}
		tokens, err := k.signTask(snapshot, node, task)
		if errkind.KindOf(err) == errkind.Forbidden {
			answers[i].Refusal = err.Error()
			continue
		}
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		answers[i] = rpc.Tokens{ByName: tokens}
	}
	return nil
}

func (k *Keyring) signTask(snapshot *state.Snapshot, node *structs.Node, request rpc.TaskIdentities) (map[string]string, error) {
	alloc := snapshot.Alloc(request.AllocID)
	blocks, err := requestedIdentities(alloc, node, request)
	if err != nil {
		return nil, err
	}
	root, err := k.open(snapshot.ActiveRootKey())
	if err != nil {
		return nil, err
	}
	issuer := identity.Issuer{Region: k.config.Region, URL: k.OIDCIssuer()}
	tokens := map[string]string{}
	for name, block := range blocks {
		if node.FeatureLevel >= feature.IdentitiesExpire {
			block = new(*block)
			block.TTL = identity.TTL(block)
		}
		tokens[name], err = root.signer.Sign(issuer.Claims(alloc, request.Task, block, time.Now()))
		if err != nil {
			return nil, err
		}
	}
	return tokens, nil
}

func requestedIdentities(alloc *structs.Allocation, node *structs.Node, request rpc.TaskIdentities) (
	map[string]*structs.WorkloadIdentity, error,
) {
	if !Lives(alloc) || alloc.NodeID != node.ID {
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

// signable returns the identities that a task can see, and the default one for templates on a node without a NodeKey.
func signable(task *structs.Task) []*structs.WorkloadIdentity {
	blocks := identity.Exposed(task)
	if len(task.Templates) == 0 {
		return blocks
	}
	return append(blocks, identity.Default(task))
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
