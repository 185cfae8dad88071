package agent

import (
	"context"
	"fmt"
	"time"

	"github.com/berth-scheduler/berth/internal/base/retry"
	"github.com/berth-scheduler/berth/internal/transport/tlsconf"
)

const expiryCheckPeriod = 6 * time.Hour

func (a *Agent) loadCertificates() (err error) {
	c, role := a.config, tlsconf.Client
	if !c.TLS.HTTP && !c.TLS.RPC {
		return nil
	}
	if c.Server.Enabled {
		role = tlsconf.Server
	}
	a.certificates, err = tlsconf.Load(c.TLS, role, c.Node.Region)
	if err != nil {
		return fmt.Errorf("set up TLS: %w", err)
	}
	return nil
}

// reloadCertificates reads the files that wanted names. It cannot turn TLS on or off.
func (a *Agent) reloadCertificates(wanted tlsconf.Settings) {
	if a.certificates == nil {
		return
	}
	if running := a.certificates.Settings(); wanted.HTTP != running.HTTP || wanted.RPC != running.RPC {
		wanted = running
	}
	if err := a.certificates.Reload(wanted); err != nil {
		a.log.Error("keeping the running certificates", "error", err)
		return
	}
	a.log.Info("reloaded the certificates", "valid_until", a.certificates.Certificate().NotAfter.Format(time.RFC3339))
	a.warnOfExpiry()
}

func (a *Agent) watchExpiry(ctx context.Context) {
	for a.certificates != nil && ctx.Err() == nil {
		a.warnOfExpiry()
		retry.Sleep(ctx, expiryCheckPeriod)
	}
}

func (a *Agent) warnOfExpiry() {
	for _, cert := range a.certificates.Expiring(time.Now()) {
		a.log.Warn("a certificate is at the end of its life: replace it and send SIGHUP",
			"subject", cert.Subject.CommonName, "valid_until", cert.NotAfter.Format(time.RFC3339))
	}
}
