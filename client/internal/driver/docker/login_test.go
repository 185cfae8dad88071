package docker

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/spec/driver/dockerconf"
)

func TestFindLogin(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("PATH", dir)
	for name, script := range map[string]string{
		"echo":   `read host; echo "{\"Username\": \"$host\", \"Secret\": \"s\"}"`,
		"token":  `echo '{"Username": "<token>", "Secret": "t"}'`,
		"empty":  `echo credentials not found in native keychain; exit 1`,
		"broken": `echo the vault is sealed; exit 1`,
	} {
		must.NoError(t, os.WriteFile(filepath.Join(dir, "docker-credential-"+name), []byte("#!/bin/sh\n"+script), 0o755))
	}
	for _, c := range []struct {
		file, helper, registry string
		want                   login
		failure                string
	}{
		{file: `{"auths": {"https://index.docker.io/v1/": {"auth": "dTpwOnE="}}}`, registry: "docker.io", want: login{Username: "u", Password: "p:q"}},
		{file: `{"auths": {"a.test.other": {"auth": "dTpw"}}}`, registry: "a.test"},
		{file: `{"auths": {"a.test": {"auth": "dTpw"}}, "credHelpers": {"a.test": "token"}}`, registry: "a.test", want: login{IdentityToken: "t"}},
		{file: `{"auths": {"a.test": {}}, "credsStore": "echo"}`, registry: "a.test", want: login{Username: "a.test", Password: "s"}},
		{file: `{}`, helper: "echo", registry: "docker.io", want: login{Username: defaultRegistryKey, Password: "s"}},
		{file: `{}`, helper: "empty", registry: "a.test"},
		{file: `{}`, helper: "broken", registry: "a.test", failure: "the vault is sealed"},
		{file: `{"auths": {"a.test": {"auth": "!"}}}`, registry: "a.test", failure: "not user:password"},
		{file: `{"auths": [`, registry: "a.test", failure: "not in the form"},
	} {
		plugin := &dockerconf.Plugin{AuthConfig: filepath.Join(dir, "config.json"), AuthHelper: c.helper}
		must.NoError(t, os.WriteFile(plugin.AuthConfig, []byte(c.file), 0o600))
		found, err := findLogin(t.Context(), plugin, &dockerconf.Task{Image: dockerconf.Image{Registry: c.registry}})
		if c.failure == "" {
			must.NoError(t, err)
			must.Eq(t, c.want, found)
		} else {
			must.ErrorContains(t, err, c.failure)
		}
	}
}
