package httpapi

import (
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/auth/acl"
	"github.com/berth-scheduler/berth/internal/auth/identity"
	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/server"
	"github.com/berth-scheduler/berth/internal/server/state"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const (
	// headerNeedsACL marks a request from an agent that counts on the next to check it.
	headerNeedsACL = "X-Berth-Needs-Acl"

	anonymous = "anonymous"
)

// anonymousToken stands in for a caller who has none.
var anonymousToken = &structs.ACLToken{
	AccessorID: anonymous, Name: "Anonymous Token", Type: structs.ACLClientToken, Policies: []string{anonymous},
}

// caller is who makes a request. While ACLs are off it is one who may do everything.
type caller struct {
	token    *structs.ACLToken // nil for a task with its workload identity
	policies []string
	grants   *acl.Grants

	// The rest tells when the caller has to be looked at again.
	rules     []string // of the policies
	allocID   string
	expires   time.Time
	checkedAt uint64 // a rightsIndex
}

// secret returns the credential that the request carries, or "".
func (r *request) secret() string {
	if secret := r.Header.Get(api.HeaderToken); secret != "" {
		return secret
	}
	if scheme, secret, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(secret)
	}
	return ""
}

// admit decides, before the handler runs, whether it may.
func (h *handler) admit(r *request) error {
	switch {
	case !h.ACLEnabled && r.Header.Get(headerNeedsACL) != "":
		return errkind.New(errkind.Forbidden, "the agent that was asked has ACLs on, but server %s has not: set acl.enabled on every agent",
			h.Name)
	case !h.ACLEnabled:
		r.grants = acl.Everything
		return nil
	case r.route.access.isPublic:
		return nil
	case h.Server == nil:
		return h.askServerToAdmit(r)
	}
	h.freshen(r)
	return h.authorize(r, h.Server.State().Snapshot())
}

// authorize learns who the caller is in one state, and applies the route's rule.
func (h *handler) authorize(r *request, snapshot *state.Snapshot) error {
	if !h.ACLEnabled || r.route.access.isPublic {
		return nil
	}
	who, err := h.authenticate(snapshot, r)
	if err != nil {
		return err
	}
	who.checkedAt = rightsIndex(snapshot)
	r.caller = who
	return r.route.access.check(r)
}

func (h *handler) authenticate(snapshot *state.Snapshot, r *request) (caller, error) {
	secret := r.secret()
	if identity.IsToken(secret) {
		return h.authenticateWorkload(snapshot, secret, r.route)
	}
	token := anonymousToken
	if secret != "" {
		token = server.TokenWithSecret(snapshot, secret)
	}
	switch {
	case token == nil:
		return caller{}, denied("the token is unknown")
	case token.ExpirationTime != nil && !time.Now().Before(*token.ExpirationTime):
		return caller{}, errkind.New(errkind.Forbidden, "ACL token expired")
	}
	who := caller{token: token, grants: acl.Everything}
	if token.ExpirationTime != nil {
		who.expires = *token.ExpirationTime
	}
	if token.Type == structs.ACLManagementToken {
		return who, nil
	}
	var err error
	who.policies = token.Policies
	who.grants, who.rules, err = h.grantsOf(snapshot, token.Policies)
	return who, err
}

func (h *handler) grantsOf(snapshot *state.Snapshot, policies []string) (_ *acl.Grants, rules []string, _ error) {
	var all []*acl.Grants
	for _, name := range policies {
		policy := snapshot.Policy(name)
		if policy == nil {
			continue
		}
		grants, err := h.policies.Parse(policy.Rules)
		if err != nil { // to skip it could lift a deny
			return nil, nil, denied("this release of Berth cannot read policy %q", name)
		}
		all = append(all, grants)
		rules = append(rules, policy.Rules)
	}
	if len(all) == 1 {
		return all[0], rules, nil
	}
	return acl.Merge(all...), rules, nil
}

// askServerToAdmit is how an agent without the state guards its own routes.
func (h *handler) askServerToAdmit(r *request) error {
	const peer = "a server to check the token"
	question, err := http.NewRequestWithContext(r.Context(), r.route.method, "http://localhost"+r.URL.RequestURI(), nil)
	if err != nil {
		return err
	}
	question.Header.Set(api.HeaderToken, r.secret())
	question.Header.Set(api.HeaderDecideOnly, "true")
	question.Header.Set(headerNeedsACL, "true")
	conn, err := h.DialServer(r.Context())
	if err != nil {
		return unreachable(peer, err)
	}
	transport, release := transportOver(r.Context(), conn)
	defer release()
	answer, err := transport.RoundTrip(question)
	if err != nil {
		return unreachable(peer, err)
	}
	defer answer.Body.Close()
	reason, _ := io.ReadAll(io.LimitReader(answer.Body, 4<<10)) // the status alone decides
	switch answer.StatusCode {
	case http.StatusNoContent:
		return nil
	case http.StatusForbidden:
		return errkind.New(errkind.Forbidden, "%s", reason)
	}
	return errkind.New(errkind.Unavailable, "the server could not check the token: %s", reason)
}
