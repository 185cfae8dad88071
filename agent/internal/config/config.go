// Package config reads, merges and checks an agent's configuration.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"log/syslog"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/berth-scheduler/berth/client"
	"github.com/berth-scheduler/berth/fingerprint"
	"github.com/berth-scheduler/berth/internal/base/textfile"
	"github.com/berth-scheduler/berth/internal/spec/document"
	"github.com/berth-scheduler/berth/internal/spec/document/rule"
	"github.com/berth-scheduler/berth/internal/transport/loadshed"
	"github.com/berth-scheduler/berth/internal/transport/tlsconf"
)

// Config is a checked configuration with its addresses resolved.
type Config struct {
	Dev         bool
	DataDir     string // empty only with Dev
	EnableDebug bool
	UI          bool
	Log         Log
	TLS         tlsconf.Settings
	ACL         ACL
	DNS         DNS
	Limits      loadshed.Limits
	Server      Server
	Client      Client
	// Node also holds the name, region and datacenter of a server.
	Node fingerprint.Config

	// ResponseHeaders are added to every HTTP answer.
	ResponseHeaders map[string]string

	// IntroToken lets the client join. It comes from no file of keys.
	IntroToken string

	LeaveOnInterrupt, LeaveOnTerminate bool

	HTTP         []netip.AddrPort // at least one
	RPC          netip.AddrPort
	AdvertiseRPC netip.AddrPort

	// Warnings has a line for each key that has no effect.
	Warnings []string

	insecure bool
	listen   listenKeys
	sources  []string // the files and directories that were read
}

// Client is the part of the client block that does not describe the node.
type Client struct {
	client.Config
	Enabled         bool
	DrainOnShutdown *client.DrainConfig // nil without the block
}

// Setting gives one key a value from outside any file.
type Setting struct {
	Key    []string
	Value  string
	Origin string
}

// Load merges the defaults, the files and directories in paths, and settings,
// in that order. It reports every mistake that it finds.
func Load(dev bool, paths []string, settings []Setting) (*Config, error) {
	c := defaults(dev)
	d := newDecoder()
	apply := rule.Block(c.topKeys())
	for _, path := range paths {
		files, err := filesAt(path)
		if err != nil {
			return nil, err
		}
		c.sources = append(append(c.sources, path), files...)
		if len(files) == 0 {
			d.Warnf(path, document.Position{Source: path}, "the directory has no .hcl or .json file")
		}
		for _, file := range files {
			if tree, err := parseFile(file); err != nil {
				d.Problems.AddError(err)
			} else {
				apply(d, "", tree)
			}
		}
	}
	for _, s := range settings {
		apply(d, "", document.Nest(s.Key, document.Value{At: document.Position{Source: s.Origin}, Text: s.Value}))
	}
	if len(d.Problems) == 0 {
		c.checkTLS(d)
		c.resolveAddresses(d)
		c.resolveDNS(d)
		c.checkRoles(d)
		c.checkENI(d)
		c.checkStorage(d)
		c.checkDrain(d)
		c.checkClusterNetwork(d)
		c.checkVirtualCIDRs(d)
	}
	if len(d.Problems) > 0 {
		return nil, d.Problems.Err()
	}
	c.Warnings = d.Warnings
	return c, nil
}

func defaults(dev bool) *Config {
	c := &Config{
		Dev:    dev,
		UI:     true,
		Log:    Log{Level: "info", SyslogFacility: syslog.LOG_LOCAL0},
		Node:   fingerprint.Config{Meta: map[string]string{}},
		listen: listenKeys{bind: "127.0.0.1", httpPort: 4646, rpcPort: defaultRPCPort},
	}
	c.Client.Docker = dockerFromEnvironment()
	c.Client.Conntrack.Max = 262144
	c.Client.Conntrack.TCPEstablishedTimeout = 24 * time.Hour
	if dev {
		c.Server.Enabled = true
		c.Client.Enabled = true
		c.Client.RawExec.Enabled = true
		c.Node.NetworkInterface = loopbackInterface()
	}
	return c
}

// filesAt returns path, or the configuration files directly in it by name.
func filesAt(path string) ([]string, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the configuration: %w", err)
	}
	if !info.IsDir() {
		return []string{path}, nil
	}
	found, err := os.ReadDir(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the configuration: %w", err)
	}
	var files []string
	for _, entry := range found {
		name, extension := entry.Name(), strings.ToLower(filepath.Ext(entry.Name()))
		editors := strings.HasPrefix(name, ".") || strings.HasPrefix(name, "#")
		if !entry.IsDir() && !editors && (extension == ".hcl" || extension == ".json") {
			files = append(files, filepath.Join(path, name))
		}
	}
	return files, nil
}

func parseFile(path string) (document.Value, error) {
	text, err := textfile.Read(path)
	if err != nil {
		return document.Value{}, err
	}
	syntax := document.HCL1
	if strings.EqualFold(filepath.Ext(path), ".json") {
		syntax = document.JSON
	}
	tree, err := document.Parse(path, text, syntax)
	if err == nil && tree.Shape != document.Object {
		err = tree.At.Errorf("the file must hold one JSON object")
	}
	return tree, err
}

func (c *Config) checkRoles(d *rule.Decoder) {
	complain := func(text string) { d.Problems.AddError(errors.New(text)) }
	if c.Server.Enabled {
		c.checkServer(d)
	} else if len(c.Client.Servers) == 0 {
		c.Client.Servers = c.Server.RetryJoin // so -retry-join serves either role
	}
	switch {
	case !c.Server.Enabled && !c.Client.Enabled:
		complain("the agent has no role: use -dev, or set enabled = true in a server or client block")
		return
	case !c.Server.Enabled && len(c.Client.Servers) == 0:
		complain(`the client has no server to dial: set servers = ["HOST:4647"] in the client block`)
	case c.Server.Enabled && c.Client.Enabled && len(c.Client.Servers) > 0:
		d.Warnf("client.servers", cmp.Or(d.Origins["client.servers"], d.Origins["client.server_join"]),
			"the client's list of servers has no effect: it uses the server in its own agent")
	}
	if c.DataDir == "" && !c.Dev {
		complain(`the agent has nowhere to keep its state: set data_dir = "/var/lib/berth", or use -data-dir`)
	}
	if err := c.Node.Validate(); err != nil {
		d.Problems.AddError(fmt.Errorf("in the client block: %w", err))
	}
	c.Node = withIdentity(c.Node)
}

// withIdentity fills in the defaults that a server shares with a client.
func withIdentity(node fingerprint.Config) fingerprint.Config {
	filled := node.WithDefaults()
	node.NodeName = filled.NodeName
	node.Region = filled.Region
	node.Datacenter = filled.Datacenter
	return node
}
