package command

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/agent"
	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/internal/base/gcpace"
)

// agentFlag stands for one key of the agent's configuration. A flag without
// usage is one of Nomad's that Berth warns about or refuses, as it does the key.
type agentFlag struct {
	name, key, usage string
	boolean          bool
	sources          *agent.Sources
}

var agentFlags = []agentFlag{
	{name: "server", key: "server.enabled", usage: "Run a server", boolean: true},
	{name: "client", key: "client.enabled", usage: "Run a client", boolean: true},
	{name: "data-dir", key: "data_dir", usage: "Keep state in this `directory`"},
	{name: "bind", key: "bind_addr", usage: "Listen on this `address`, in place of 127.0.0.1"},
	{name: "insecure", key: "insecure", usage: "Allow addresses other than loopback without TLS and ACLs", boolean: true},
	{name: "node", key: "name", usage: "The agent's `name`, in place of the host's"},
	{name: "dc", key: "datacenter", usage: "The agent's `datacenter`, in place of dc1"},
	{name: "region", key: "region", usage: "The agent's `region`, in place of global"},
	{name: "log-level", key: "log_level", usage: "Log from this `level`: trace, debug, info, warn, error or off"},
	{name: "log-json", key: "log_json", usage: "Log as JSON", boolean: true},
	{name: "log-include-location", key: "log_include_location", usage: "Log source files and lines", boolean: true},
	{name: "bootstrap-expect", key: "server.bootstrap_expect", usage: "The `number` of servers that start a new cluster together"},
	{name: "retry-join", key: "server.retry_join", usage: "Find the cluster through this server's RPC `address` (repeatable)"},
	{name: "join", key: "server.start_join", usage: "The same as -retry-join, with an `address`"},
	{name: "servers", key: "client.servers", usage: "The servers' RPC `addresses`, separated by commas"},
	{name: "meta", key: "client.meta", usage: "Add `key=value` to the node's metadata (repeatable)"},
	{name: "node-class", key: "client.node_class", usage: "The node's `class`"},
	{name: "node-pool", key: "client.node_pool", usage: "The node's `pool`"},
	{name: "state-dir", key: "client.state_dir", usage: "Keep the client's state in this `directory`"},
	{name: "alloc-dir", key: "client.alloc_dir", usage: "Keep allocations in this `directory`"},
	{name: "network-interface", key: "client.network_interface", usage: "Take ports on this `interface`"},
	{name: "network-speed", key: "client.network_speed", usage: "The interface's speed in `Mbit/s`"},
	{name: "preferred-address-family", key: "client.preferred_address_family", usage: "Advertise this `family` first: ipv4 or ipv6"},
	{name: "acl-enabled", key: "acl.enabled", usage: "Check requests against ACL tokens and policies", boolean: true},
	{name: "retry-max", key: "server.retry_max"},
	{name: "retry-interval", key: "server.retry_interval"},
	{name: "rejoin", key: "server.rejoin_after_leave", boolean: true},
	{name: "encrypt", key: "server.encrypt"},
	{name: "raft-protocol", key: "server.raft_protocol"},
	{name: "plugin-dir", key: "plugin_dir"},
	{name: "host-volumes-dir", key: "client.host_volumes_dir"},
	{name: "host-volume-plugin-dir", key: "client.host_volume_plugin_dir"},
}

func (f agentFlag) String() string { return "" }

func (f agentFlag) Type() string {
	if f.boolean {
		return "bool"
	}
	return "string"
}

func (f agentFlag) Set(text string) error {
	key, values := strings.Split(f.key, "."), []string{text}
	switch f.name {
	case "servers":
		values = strings.Split(text, ",")
	case "meta":
		name, value, ok := strings.Cut(text, "=")
		if !ok || name == "" {
			return fmt.Errorf("%q is not key=value", text)
		}
		key = append(key, name)
		values = []string{value}
	}
	for _, value := range values {
		f.sources.Settings = append(f.sources.Settings, agent.Setting{Key: key, Value: value, Origin: "-" + f.name})
	}
	return nil
}

func newAgentCommand() *cobra.Command {
	var sources agent.Sources
	cmd := &cobra.Command{
		Use:   "agent",
		Short: "Run a server, a client or both",
		Long: `Run a server, a client or both, until SIGINT or SIGTERM. Flags outrank files.
SIGHUP fingerprints the machine again and rereads the log level and the certificates.`,
		Example: `berth agent -dev
berth agent -config /etc/berth.d`,
		Args:              cli.Takes(0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(cmd *cobra.Command, _ []string) error { return runAgent(cmd, sources) },
	}
	addAgentFlags(cmd, &sources)
	return cmd
}

func addAgentFlags(cmd *cobra.Command, sources *agent.Sources) {
	flags := cmd.Flags()
	flags.BoolVar(&sources.Dev, "dev", false, "Run a server and a client for trying things out")
	flags.StringArrayVar(&sources.Paths, "config", nil, "Read this HCL or JSON `file`, or a directory of them (repeatable)")
	flags.StringVar(&sources.IntroToken, "client-intro-token", "", "Join with this `token`; BERTH_CLIENT_INTRO_TOKEN outranks it")
	for _, f := range agentFlags {
		f.sources = sources
		flag := flags.VarPF(f, f.name, "", f.usage)
		flag.Hidden = f.usage == ""
		if f.boolean {
			flag.NoOptDefVal = "true"
		}
	}
}

func runAgent(cmd *cobra.Command, sources agent.Sources) error {
	sources.IntroToken = cmp.Or(cli.Setting(cli.IntroTokenSetting), sources.IntroToken)
	for _, prefix := range []string{"BERTH_", "NOMAD_"} { // so that nothing which the agent starts inherits it
		if err := os.Unsetenv(prefix + cli.IntroTokenSetting); err != nil {
			return err
		}
	}
	config, err := agent.LoadConfig(sources)
	if err != nil {
		return err
	}
	if config.Server.Enabled {
		gcpace.Start()
	}
	signals := make(chan os.Signal, 4)
	// Catching SIGPIPE lets an agent finish its teardown when the reader of its log is gone.
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	defer signal.Stop(signals)
	running, err := agent.New(config, cmd.OutOrStdout())
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancelCause(cmd.Context())
	defer stop(nil)
	result := make(chan error, 1)
	go func() { result <- running.Run(ctx) }()
	for {
		select {
		case err := <-result:
			return err
		case received := <-signals:
			switch received {
			case syscall.SIGHUP:
				running.Reload(sources)
			case syscall.SIGINT:
				signal.Reset(syscall.SIGINT) // a second Ctrl-C does not wait
				stop(agent.ErrInterrupted)
			case syscall.SIGTERM:
				signal.Reset(syscall.SIGINT)
				stop(agent.ErrTerminated)
			}
		}
	}
}
