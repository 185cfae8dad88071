package agent

import (
	"context"
	"os"
	"time"

	"github.com/berth-scheduler/berth/agent/internal/config"
	"github.com/berth-scheduler/berth/client"
	"github.com/berth-scheduler/berth/internal/auth/identity"
	"github.com/berth-scheduler/berth/internal/ops/doctor"
	"github.com/berth-scheduler/berth/internal/transport/tlsconf"
)

// Diagnose checks whether an agent with this configuration could do its work on
// this host. It changes nothing, and contacts only what the configuration names.
func Diagnose(ctx context.Context, c *config.Config) doctor.Report {
	a := &Agent{config: c, data: &dataDir{path: c.DataDir}}
	var report doctor.Report
	for _, warning := range c.Warnings {
		report.Addf("configuration", doctor.Warning, "%s", warning)
	}
	if a.data.path == "" {
		a.data.path = os.TempDir()
	}
	for _, dir := range [][2]string{
		{"data_dir", a.data.path}, {"server.data_dir", c.Server.DataDir}, {"state_dir", c.Node.StateDir}, {"alloc_dir", c.Node.AllocDir},
	} {
		if dir[1] != "" {
			report.Directory(dir[0], dir[1])
		}
	}
	for _, address := range c.HTTP {
		report.Port("http", address)
	}
	if c.Server.Enabled {
		report.Port("rpc", c.RPC)
		diagnoseKeyFile(c.Server.Keyring.KeyFile, &report)
	}
	a.diagnoseConnections(ctx, &report)
	if c.Client.Enabled {
		report = append(report, client.Diagnose(ctx, a.clientConfig())...)
	}
	return report
}

func diagnoseKeyFile(path string, report *doctor.Report) {
	if path == "" {
		return
	}
	if _, err := identity.ReadWrappers(path); err != nil {
		report.Addf("keyring", doctor.Failure, "%v", err)
	} else {
		report.Addf("keyring", doctor.OK, "%s holds a key", path)
	}
}

func (a *Agent) diagnoseConnections(ctx context.Context, report *doctor.Report) {
	if err := a.loadCertificates(); err != nil {
		report.Addf("tls", doctor.Failure, "%v", err)
		report.Addf("servers", doctor.Skipped, "they cannot be asked without the certificates")
		return
	}
	if a.certificates != nil {
		report.Addf("tls", doctor.OK, "the certificate is valid until %s", a.certificates.Certificate().NotAfter.Format(time.DateOnly))
		for _, cert := range a.certificates.Expiring(time.Now()) {
			report.Addf("tls", doctor.Warning, "%q ends on %s: replace it", cert.Subject.CommonName, cert.NotAfter.Format(time.DateOnly))
		}
	}
	c, servers := a.config, a.config.Client.Servers
	if c.Server.Enabled {
		servers = c.Server.RetryJoin
	}
	// A server may well be the first to start.
	report.Servers(ctx, servers, tlsconf.NodeGuard(a.tlsToServer()), c.Node.WithDefaults().Region, !c.Server.Enabled)
}
