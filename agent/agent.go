// Package agent runs a server, a client or both, and the HTTP API before them.
package agent

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"reflect"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/berth-scheduler/berth/agent/internal/config"
	"github.com/berth-scheduler/berth/client"
	"github.com/berth-scheduler/berth/internal/cloud"
	"github.com/berth-scheduler/berth/internal/frontend/dns"
	"github.com/berth-scheduler/berth/internal/server"
	"github.com/berth-scheduler/berth/internal/transport/loadshed"
	"github.com/berth-scheduler/berth/internal/transport/tlsconf"
)

// Agent is one Berth process's share of a cluster.
type Agent struct {
	config       *config.Config
	log          hclog.Logger
	logOutput    *logOutput
	data         *dataDir
	listeners    []net.Listener
	httpQuota    *loadshed.HTTPQuota
	gates        *loadshed.Gates
	cloudCalls   *cloud.Metrics  // nil without a server's cloud block
	certificates *tlsconf.Keeper // nil without TLS
	server       *server.Server  // nil without that role
	dns          *dns.Server     // nil without a dns block
	client       *client.Client  // nil without that role
}

// New takes the data directory and the ports, and writes a banner and then the
// log to output. The caller must call Run, which gives them back.
func New(c *config.Config, output io.Writer) (*Agent, error) {
	writing := new(sync.Mutex) // the banner shares output with the log
	a := &Agent{config: c, httpQuota: c.Limits.HTTPQuota(), gates: c.Limits.Gates()}
	var err error
	a.logOutput, err = openLogOutput(c.Log, output)
	if err != nil {
		return nil, err
	}
	quiet := new(repeats)
	a.log = hclog.New(&hclog.LoggerOptions{
		Output:          a.logOutput,
		Mutex:           writing,
		Level:           hclog.LevelFromString(c.Log.Level),
		JSONFormat:      c.Log.JSON,
		IncludeLocation: c.Log.IncludeLocation,
		Exclude: func(level hclog.Level, message string, args ...any) bool {
			return !a.log.IsDebug() && quiet.exclude(level, message, args...)
		},
	})
	for _, warning := range c.Warnings {
		a.log.Warn(warning)
	}
	err = a.loadCertificates()
	if err == nil {
		a.data, err = openDataDir(a.config.DataDir)
	}
	if err != nil {
		a.logOutput.close()
		return nil, err
	}
	for _, step := range []func() error{a.listenHTTP, a.listenDNS, a.newServer, a.newClient} {
		if err := step(); err != nil {
			return nil, errors.Join(err, a.release())
		}
	}
	a.announce(output, writing)
	return a, nil
}

func (a *Agent) newServer() (err error) {
	c := a.config
	if !c.Server.Enabled {
		return nil
	}
	settings := c.Server.Config
	settings.Name = c.Node.NodeName
	settings.Region = c.Node.Region
	settings.Datacenter = c.Node.Datacenter
	settings.DataDir = cmp.Or(settings.DataDir, filepath.Join(a.data.path, "server"))
	settings.RPCAddr, settings.RPCAdvertise, settings.Limits = c.RPC, c.AdvertiseRPC, c.Limits
	settings.Logger = a.log.Named("server")
	if c.TLS.RPC {
		settings.Guard = a.certificates
	}
	if err := a.openCloud(&settings); err != nil {
		return fmt.Errorf("start the server: %w", err)
	}
	a.server, err = server.New(settings)
	if err != nil {
		return fmt.Errorf("start the server: %w", err)
	}
	return nil
}

func (a *Agent) newClient() (err error) {
	if !a.config.Client.Enabled {
		return nil
	}
	settings := a.clientConfig()
	settings.Logger, settings.IntroToken = a.log.Named("client"), a.introduction(settings.StateDir)
	a.client, err = client.New(settings)
	if err != nil {
		return fmt.Errorf("start the client: %w", err)
	}
	return nil
}

func (a *Agent) clientConfig() client.Config {
	c := a.config
	settings := c.Client.Config
	settings.Node = c.Node
	settings.StateDir = cmp.Or(c.Node.StateDir, filepath.Join(a.data.path, "client"))
	settings.AllocDir = cmp.Or(c.Node.AllocDir, filepath.Join(a.data.path, "alloc"))
	settings.Servers = a.servers()
	settings.TLS = a.tlsToServer()
	settings.OwnFiles = c.OwnFiles()
	settings.StopTasksOnExit = c.Dev
	settings.DeferHostChanges = c.Dev
	return settings
}

// tlsToServer is nil if RPC is in the clear.
func (a *Agent) tlsToServer() func() *tls.Config {
	if !a.config.TLS.RPC {
		return nil
	}
	return a.certificates.ToServer
}

// servers returns the addresses that the client dials.
func (a *Agent) servers() []string {
	if a.config.Server.Enabled {
		return []string{config.Local(a.config.RPC).String()}
	}
	return a.config.Client.Servers
}

// Run serves until ctx ends or a part fails, then stops the client, hands over
// leadership, and stops the API and the server. Tasks keep running,
// except in development or with drain_on_shutdown. Call it once.
func (a *Agent) Run(ctx context.Context) error {
	running, fail := context.WithCancelCause(context.WithoutCancel(ctx))
	defer fail(nil)
	stopHTTP := a.serveHTTP(fail)
	go a.watchExpiry(running)
	go a.serveDNS(running, fail)
	clientResult := make(chan error, 1)
	go func() {
		if a.client == nil {
			clientResult <- nil
			return
		}
		err := a.client.Run(running)
		fail(errors.New("the client stopped"))
		clientResult <- err
	}()

	failure := a.await(ctx, running)
	if failure == nil {
		a.drain(running, context.Cause(ctx))
	}
	a.log.Info("stopping")
	fail(nil)
	errClient := <-clientResult
	if errClient != nil && a.data.temporary {
		a.data.temporary = false // it holds the only record of what is left
		errClient = fmt.Errorf("%w\nto finish the clean-up, run: berth agent -dev -data-dir %s", errClient, a.data.path)
	}
	a.handOver(context.Cause(ctx))
	stopHTTP()
	return errors.Join(failure, errClient, a.release())
}

// await returns why the agent cannot go on, or nil once it is asked to stop.
func (a *Agent) await(asked, running context.Context) error {
	var serverDone <-chan struct{}
	if a.server != nil {
		serverDone = a.server.Done()
	}
	select {
	case <-asked.Done():
		return nil
	case <-running.Done():
		return context.Cause(running)
	case <-serverDone:
		return fmt.Errorf("the server stopped: %w", a.server.Err())
	}
}

func (a *Agent) release() error {
	defer a.logOutput.close()
	for _, listener := range a.listeners {
		listener.Close()
	}
	if a.dns != nil {
		a.dns.Close()
	}
	var err error
	if a.server != nil {
		err = a.server.Close()
	}
	return errors.Join(err, a.data.close())
}

// Reload fingerprints the machine again, and takes the log level, the storage
// settings and the certificates from sources. Other changes need a restart. It logs what
// it could not apply.
func (a *Agent) Reload(sources Sources) {
	if a.client != nil {
		a.client.Reload()
	}
	c, err := LoadConfig(sources)
	if err != nil {
		a.log.Error("keeping the running configuration", "error", err)
		if a.certificates != nil { // a renewal must not wait for an unrelated mistake
			a.reloadCertificates(a.certificates.Settings())
		}
		return
	}
	a.reloadCertificates(c.TLS)
	if a.client != nil {
		if err := a.client.SetStorage(c.Client.Storage); err != nil {
			a.log.Error("keeping the running host volumes and CSI plugins", "error", err)
		}
		c.Client.Storage = a.config.Client.Storage
	}
	a.log.SetLevel(hclog.LevelFromString(c.Log.Level))
	a.log.Info("reloaded", "log_level", c.Log.Level)
	c.Log.Level, c.Warnings = a.config.Log.Level, a.config.Warnings
	if c.TLS.HTTP == a.config.TLS.HTTP && c.TLS.RPC == a.config.TLS.RPC {
		c.TLS = a.config.TLS
	}
	if !reflect.DeepEqual(c, a.config) {
		a.log.Warn("the configuration has changes other than log_level, storage and certificates: restart the agent to apply them")
	}
}
