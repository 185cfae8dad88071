package server

import (
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/auth/identity"
	"github.com/berth-scheduler/berth/internal/base/uuid"
	"github.com/berth-scheduler/berth/internal/server/keyring"
	"github.com/berth-scheduler/berth/internal/server/nodes"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func TestOnlyAnIntroducedNodeJoinsAStrictCluster(t *testing.T) {
	t.Parallel()
	s := start(t, Config{Introduction: nodes.IntroductionConfig{Enforcement: nodes.EnforceStrict}})
	settledIndex(t, s)
	introduce := func(name, pool string, ttl time.Duration) string {
		token, err := s.Nodes.Introduce(t.Context(), name, pool, ttl)
		must.NoError(t, err)
		return token
	}
	node := &structs.Node{ID: uuid.New(), Name: "n", Datacenter: "dc1", NodePool: "dev"}
	n := connect(t, s, node)
	register := func(token string) error {
		n.IntroToken = token
		return n.register()
	}
	signer, err := s.Keyring.Signer(t.Context())
	must.NoError(t, err)
	ofTask, err := signer.Sign(identity.Issuer{}.Claims(&structs.Allocation{}, "t",
		&structs.WorkloadIdentity{Name: "x", Audience: []string{"node-introduction"}, TTL: time.Hour}, time.Now()))
	must.NoError(t, err)
	good := introduce("n", "dev", 24*time.Hour)
	for complaint, token := range map[string]string{
		"it is missing":           "",
		"not a JWT":               "nonsense",
		"its signature is wrong":  good[:len(good)-8] + "AAAAAAAA",
		"of another kind":         ofTask,
		"it has expired":          introduce("n", "dev", time.Nanosecond),
		`for node "m"`:            introduce("m", "dev", 0),
		`for node pool "default"`: introduce("", "", 0),
	} {
		must.ErrorContains(t, register(token), complaint)
	}
	must.Nil(t, s.store.Snapshot().NodeRecord(node.ID))
	_, err = s.Keyring.AuthenticateWorkload(s.store.Snapshot(), good)
	must.ErrorContains(t, err, "another audience")
	must.ErrorContains(t, keyring.CheckIntroduction(s.store.Snapshot(), good, node, time.Now().Add(31*time.Minute)), "expired")

	must.NoError(t, register(good))
	must.NoError(t, register(""))
	node.NodePool = "prod"
	must.ErrorContains(t, register(good), `for node pool "dev"`)
	must.NoError(t, register(introduce("", "prod", 0)))
	_, err = s.Write(t.Context(), &state.PurgeNode{Stamp: state.NewStamp(), NodeID: node.ID})
	must.NoError(t, err)
	must.ErrorContains(t, register(""), "berth node intro create -node-pool prod")
}

func TestAClusterThatWarnsAdmitsANodeWithoutAToken(t *testing.T) {
	t.Parallel()
	s := start(t, Config{Introduction: nodes.IntroductionConfig{Enforcement: nodes.EnforceWarn}})
	n := join(t, s)
	must.NotNil(t, s.store.Snapshot().NodeRecord(n.Node.ID))
}
