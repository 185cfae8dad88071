package jobcheck

import (
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/berth-scheduler/berth/internal/auth/identity"
	"github.com/berth-scheduler/berth/internal/base/pattern"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// minTTL leaves time for a renewal, given that a token counts in whole seconds.
const minTTL = 5 * time.Second

var identityName = pattern.NewLazy(`^[a-zA-Z0-9_-]{1,128}$`)

func (r *review) identities(task *structs.Task) {
	names, files := map[string]bool{}, map[string]bool{}
	for _, block := range identity.Blocks(task) {
		name := identity.Name(block)
		if !identityName.MatchString(name) {
			r.refuse(&block.Name, fmt.Sprintf("an identity cannot be named %q: "+
				"use up to 128 letters, digits, dashes and underscores", name))
		} else if names[name] {
			r.refuse(block, fmt.Sprintf("two identities are named %q: rename one", name))
		} else if file := identity.File(block); block.File && files[file] {
			r.refuse(block, fmt.Sprintf("two identities are written to %s: give each its own filepath", file))
		} else if block.File {
			files[file] = true
		}
		names[name] = true
		r.identityFile(block)
		r.identityRenewal(block)
		r.identityAudience(block)
	}
}

func (r *review) identityFile(block *structs.WorkloadIdentity) {
	switch file := identity.File(block); {
	case block.Filepath == "":
	case !block.File:
		r.refuse(&block.Filepath, "filepath needs file = true: add that, or remove filepath")
	case !filepath.IsLocal(file) || slices.Contains([]string{".", "local", "secrets", "tmp"}, file):
		r.refuse(&block.Filepath, fmt.Sprintf(`filepath must name a file within the task's directory, `+
			`such as "secrets/token.jwt", not %q`, block.Filepath))
	}
}

func (r *review) identityRenewal(block *structs.WorkloadIdentity) {
	if block.TTL != 0 && block.TTL < minTTL {
		r.refuse(&block.TTL, fmt.Sprintf("ttl must be at least %v, not %v", minTTL, block.TTL))
	}
	if block.TTL == 0 && identity.TTL(block) > 0 && (block.Env || block.File) {
		r.warn(block, `a named identity without ttl lasts an hour and is then renewed: `+
			`have the task read it again, and set ttl = "1h" or longer`)
	}
	signals := block.ChangeMode == identity.ChangeSignal
	switch {
	case !slices.Contains([]string{"", identity.ChangeNoop, identity.ChangeRestart, identity.ChangeSignal}, block.ChangeMode):
		r.refuse(&block.ChangeMode, fmt.Sprintf(`change_mode must be "noop", "restart" or "signal", not %q`, block.ChangeMode))
	case signals && block.ChangeSignal == "":
		r.refuse(&block.ChangeMode, `change_mode = "signal" needs a signal: add one, such as change_signal = "SIGHUP"`)
	case !signals && block.ChangeSignal != "":
		r.refuse(&block.ChangeSignal, `change_signal needs change_mode = "signal": add that, or remove change_signal`)
	case block.Env && !block.File && identity.TTL(block) > 0 && block.ChangeMode != identity.ChangeRestart:
		r.warn(&block.Env, `a running task's environment cannot change, so its token will expire: `+
			`add change_mode = "restart" or file = true`)
	}
	r.signal(&block.ChangeSignal)
}

func (r *review) identityAudience(block *structs.WorkloadIdentity) {
	isDefault := identity.Name(block) == identity.DefaultName
	switch {
	case isDefault && len(block.Audience) > 0 && !slices.Equal(block.Audience, []string{identity.APIAudience}):
		r.warn(&block.Audience, "aud has no effect on the default identity, which is for the cluster's own API: give the identity a name")
	case isDefault:
	case !block.Env && !block.File:
		r.warn(block, "the identity has no effect, since the task cannot see it: add env = true or file = true")
	case len(block.Audience) == 0:
		r.warn(block, "a token without an audience can be replayed to any service that trusts the cluster: add aud")
	}
}
