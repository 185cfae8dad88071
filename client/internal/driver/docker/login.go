package docker

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/moby/moby/api/types/registry"

	"github.com/berth-scheduler/berth/internal/spec/driver/dockerconf"
)

// Docker's default registry, and the name under which its logins are kept.
const defaultRegistry, defaultRegistryKey = "docker.io", "https://index.docker.io/v1/"

// login is the zero value for a pull without one.
type login = registry.AuthConfig

// findLogin tries the task's auth block, then the node's file, then the node's helper.
func findLogin(ctx context.Context, plugin *dockerconf.Plugin, task *dockerconf.Task) (found login, err error) {
	if auth := task.Auth; auth.Username != "" || auth.Password != "" {
		return login{Username: auth.Username, Password: auth.Password, ServerAddress: auth.ServerAddress}, nil
	}
	if plugin.AuthConfig != "" {
		found, err = loginFromFile(ctx, plugin.AuthConfig, task.Image.Registry)
	}
	if err == nil && found == (login{}) && plugin.AuthHelper != "" {
		return loginFromHelper(ctx, plugin.AuthHelper, task.Image.Registry)
	}
	return found, err
}

// loginFromFile reads the file at each pull, so that it can be renewed.
func loginFromFile(ctx context.Context, path, host string) (login, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return login{}, err
	}
	var file struct {
		Auths       map[string]login
		CredHelpers map[string]string
		CredsStore  string
	}
	// The decoder's own error could quote a password.
	if json.Unmarshal(bytes.TrimPrefix(text, []byte("\ufeff")), &file) != nil {
		return login{}, fmt.Errorf("%s is not in the form of Docker's config.json", path)
	}
	if helper := entryFor(file.CredHelpers, host); helper != "" {
		return loginFromHelper(ctx, helper, host)
	}
	found := entryFor(file.Auths, host)
	if found.Auth != "" {
		pair, err := base64.StdEncoding.DecodeString(found.Auth)
		username, password, ok := strings.Cut(string(pair), ":")
		if err != nil || !ok {
			return login{}, fmt.Errorf("the auth of %s in %s is not user:password in base64", host, path)
		}
		found.Auth, found.Username, found.Password = "", username, password
	}
	if found == (login{}) && file.CredsStore != "" {
		return loginFromHelper(ctx, file.CredsStore, host)
	}
	return found, nil
}

// entryFor also finds a key that is written as a URL.
func entryFor[T any](entries map[string]T, host string) (none T) {
	if entry, ok := entries[host]; ok {
		return entry
	}
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		name, _, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(key, "https://"), "http://"), "/")
		if name == host || host == defaultRegistry && name == "index."+defaultRegistry {
			return entries[key]
		}
	}
	return none
}

func loginFromHelper(ctx context.Context, helper, host string) (login, error) {
	if host == defaultRegistry {
		host = defaultRegistryKey
	}
	program := "docker-credential-" + helper
	cmd := exec.CommandContext(ctx, program, "get")
	var complaint bytes.Buffer
	cmd.Stdin = strings.NewReader(host)
	cmd.Stderr = &complaint
	cmd.WaitDelay = time.Second
	answer, err := cmd.Output()
	if err != nil {
		// By their protocol, helpers explain a failure on standard output.
		said := strings.TrimSpace(cmp.Or(string(answer), complaint.String()))
		if strings.HasPrefix(said, "credentials not found") {
			return login{}, nil
		}
		return login{}, fmt.Errorf("%s failed: %w %.200s", program, err, said)
	}
	var found struct{ Username, Secret string }
	if json.Unmarshal(answer, &found) != nil {
		return login{}, fmt.Errorf("%s did not answer in JSON", program)
	}
	if found.Username == "<token>" {
		return login{IdentityToken: found.Secret}, nil
	}
	return login{Username: found.Username, Password: found.Secret}, nil
}
