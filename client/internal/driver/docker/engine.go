package docker

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/berth-scheduler/berth/internal/spec/driver/dockerconf"
)

// engine keeps a client that speaks the daemon's version of the API, through upgrades. It makes a new one
// for each version: a client can only lower its own, and not safely while it is in use.
type engine struct {
	plugin  dockerconf.Plugin
	current atomic.Pointer[agreement]
}

type agreement struct {
	*client.Client
	reached bool
	// offered is the newest version of the API that the daemon had.
	offered string
}

func openEngine(plugin dockerconf.Plugin) (*engine, error) {
	first, err := connect(plugin)
	if err != nil {
		return nil, fmt.Errorf(`cannot use the Docker endpoint: %w: correct DOCKER_HOST, or the plugin "docker" block`, err)
	}
	e := &engine{plugin: plugin}
	e.current.Store(&agreement{Client: first})
	return e, nil
}

func connect(plugin dockerconf.Plugin) (*client.Client, error) {
	options := []client.Opt{client.FromEnv}
	if plugin.Endpoint != "" {
		options = []client.Opt{client.WithHost(plugin.Endpoint)}
	}
	if plugin.TLSCA+plugin.TLSCert+plugin.TLSKey != "" {
		options = append(options, client.WithTLSClientConfig(plugin.TLSCA, plugin.TLSCert, plugin.TLSKey))
	}
	// Without a version, it would negotiate one by itself.
	return client.New(append(options, client.WithAPIVersion(client.MaxAPIVersion))...)
}

// api returns the client for the next request.
func (e *engine) api(ctx context.Context) *client.Client {
	if !e.current.Load().reached {
		_, _ = e.ping(ctx) // the request will fail, too
	}
	return e.current.Load().Client
}

// ping returns the newest version of the API that the daemon has, and adapts to it.
func (e *engine) ping(ctx context.Context) (offered string, err error) {
	last := e.current.Load()
	answer, err := last.Ping(ctx, client.PingOptions{})
	if err != nil || last.reached && answer.APIVersion == last.offered {
		return answer.APIVersion, err
	}
	next, err := connect(e.plugin)
	if err != nil {
		return "", err
	}
	unused := next
	answer, err = next.Ping(ctx, client.PingOptions{NegotiateAPIVersion: true, ForceNegotiate: true})
	if err == nil && e.current.CompareAndSwap(last, &agreement{next, true, answer.APIVersion}) {
		unused = last.Client
	}
	unused.Close()
	return answer.APIVersion, err
}

// inspect returns nil if there is no such container.
func (e *engine) inspect(ctx context.Context, nameOrID string) (*container.InspectResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	result, err := e.api(ctx).ContainerInspect(ctx, nameOrID, client.ContainerInspectOptions{})
	if errdefs.IsNotFound(err) {
		return nil, nil
	}
	return &result.Container, err
}

// clockSkew returns how far the daemon's clock is ahead, which it can be only on another host.
func (e *engine) clockSkew(ctx context.Context) (time.Duration, error) {
	if strings.HasPrefix(e.host(), "unix:") {
		return 0, nil
	}
	api := e.api(ctx)
	asked := time.Now()
	result, err := api.Info(ctx, client.InfoOptions{})
	return parseTime(result.Info.SystemTime).Sub(asked), err
}

func (e *engine) host() string { return e.current.Load().DaemonHost() }

// closeIdle leaves requests under way, and later ones, unharmed.
func (e *engine) closeIdle() { e.current.Load().Close() }
