package structs

import (
	"cmp"
	"time"
)

// Vault gives a task a Vault token.
type Vault struct {
	Policies             []string `hcl:"policies"`
	Role                 string   `hcl:"role"`
	Namespace            string   `hcl:"namespace"`
	Cluster              string   `hcl:"cluster"`
	Env                  *bool    `hcl:"env"`
	DisableFile          bool     `hcl:"disable_file"`
	ChangeMode           string   `hcl:"change_mode"`
	ChangeSignal         string   `hcl:"change_signal"`
	AllowTokenExpiration bool     `hcl:"allow_token_expiration"`
}

// Secret fetches values that a task may refer to as ${secret.NAME.KEY}.
type Secret struct {
	Name     string            `hcl:"name,label"`
	Provider string            `hcl:"provider"`
	Path     string            `hcl:"path"`
	Config   map[string]any    `hcl:"config,block"`
	Env      map[string]string `hcl:"env,block"`
}

// WorkloadIdentity is a signed token that proves who a task or service is.
type WorkloadIdentity struct {
	Name         string        `hcl:"name"`
	Audience     []string      `hcl:"aud"`
	ChangeMode   string        `hcl:"change_mode"`
	ChangeSignal string        `hcl:"change_signal"`
	Env          bool          `hcl:"env"`
	File         bool          `hcl:"file"`
	Filepath     string        `hcl:"filepath"`
	ServiceName  string        `hcl:"service_name"`
	TTL          time.Duration `hcl:"ttl"`
}

func (v *Vault) canonicalize() {
	fill(&v.Env, new(true))
	v.Cluster = cmp.Or(v.Cluster, "default")
	v.ChangeMode = cmp.Or(v.ChangeMode, "restart")
	v.ChangeSignal = cmp.Or(v.ChangeSignal, "SIGHUP")
}

func (t *Task) validateSecrets(v *validator) {
	if t.Vault != nil {
		v.oneOf(&t.Vault.ChangeMode, "change_mode", "restart", "noop", "signal")
	}
	secrets := nameSet{}
	for _, secret := range t.Secrets {
		v.require(&secret.Provider, "secret", "provider")
		v.require(&secret.Path, "secret", "path")
		if secrets.repeats(secret.Name) {
			v.reportf(secret, "task %q has two secrets named %q: rename one", t.Name, secret.Name)
		}
	}
	identities := nameSet{"default": {}}
	for _, identity := range t.Identities {
		atLeast(v, &identity.TTL, "ttl", 0)
		v.oneOf(&identity.ChangeMode, "change_mode", "", "restart", "noop", "signal")
		if name := cmp.Or(identity.Name, "default"); identities.repeats(name) {
			v.reportf(identity, "task %q has two identities named %q: rename one", t.Name, name)
		}
	}
}
