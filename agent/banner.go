package agent

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/berth-scheduler/berth/internal/base/version"
)

// announce says what started. With log_json it logs, so that every line is JSON.
func (a *Agent) announce(output io.Writer, writing sync.Locker) {
	facts := a.facts()
	if a.config.Log.JSON {
		var pairs []any
		for _, fact := range facts {
			pairs = append(pairs, strings.ToLower(fact[0]), fact[1])
		}
		a.log.Info("agent started", append(pairs, "version", version.Number)...)
		return
	}
	var text strings.Builder
	fmt.Fprintf(&text, "==> Berth v%s started\n", version.Number)
	for _, fact := range facts {
		fmt.Fprintf(&text, "    %-8s %s\n", fact[0], fact[1])
	}
	writing.Lock()
	defer writing.Unlock()
	fmt.Fprintln(output, text.String())
}

func (a *Agent) facts() [][2]string {
	c := a.config
	scheme := "http://"
	if c.TLS.HTTP {
		scheme = "https://"
	}
	var urls []string
	for _, address := range c.HTTP {
		urls = append(urls, scheme+address.String())
	}
	facts := [][2]string{
		{"Name", fmt.Sprintf("%s (region %s, datacenter %s)", c.Node.NodeName, c.Node.Region, c.Node.Datacenter)},
		{"HTTP", strings.Join(urls, ", ")},
	}
	for _, address := range c.DNS.Addresses {
		facts = append(facts, [2]string{"DNS", address.String()})
	}
	if a.server != nil {
		rpc := "RPC on " + c.RPC.String()
		if c.RPC.Addr().IsLoopback() {
			rpc += ", for this host only"
		}
		facts = append(facts, [2]string{"Server", rpc})
	}
	if a.client != nil {
		facts = append(facts, [2]string{"Client", "node " + a.client.NodeID() + " of " + strings.Join(a.servers(), ", ")})
		for name, remedy := range a.client.DriversOff() {
			facts = append(facts, [2]string{name, "off: to use it, " + remedy})
		}
		if os.Geteuid() != 0 {
			facts = append(facts, [2]string{"Network", "host networking only: the other modes need root"})
		}
	}
	if c.TLS.RPC {
		cert := a.certificates.Certificate()
		facts = append(facts, [2]string{"TLS", "mutual for RPC, as " + cert.Subject.CommonName + " until " + cert.NotAfter.Format(time.DateOnly)})
	}
	data := a.data.path
	if a.data.temporary {
		data += ", removed at exit"
	}
	facts = append(facts, [2]string{"Data", data})
	if c.Dev {
		facts = append(facts, [2]string{"Mode", "development: tasks stop with the agent"})
	}
	return facts
}
