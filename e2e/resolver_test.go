package e2e

import (
	"fmt"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/miekg/dns"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/testenv/dockertest"
)

// resolveOnLoopback makes the host's only name server one on loopback, for which every name is 192.0.2.7.
func (a *agent) resolveOnLoopback() {
	answer := dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		reply := new(dns.Msg).SetReply(query)
		if question := query.Question[0]; question.Qtype == dns.TypeA {
			header := dns.RR_Header{Name: question.Name, Rrtype: dns.TypeA, Class: dns.ClassINET}
			reply.Answer = []dns.RR{&dns.A{Hdr: header, A: net.IPv4(192, 0, 2, 7)}}
		}
		_ = w.WriteMsg(reply) // The task asks again.
	})
	packets, err := net.ListenPacket("udp", "127.0.0.1:53")
	must.NoError(a.t, err)
	streams, err := net.Listen("tcp", "127.0.0.1:53")
	must.NoError(a.t, err)
	a.t.Cleanup(func() { packets.Close(); streams.Close() })
	go func() { _ = dns.ActivateAndServe(nil, packets, answer) }()
	go func() { _ = dns.ActivateAndServe(streams, nil, answer) }()
	a.succeed("sh", "-ec", `mkdir /run/etc /run/etc-work
		mount -t overlay -o lowerdir=/etc,upperdir=/run/etc,workdir=/run/etc-work overlay /etc`)
	a.replaceResolvConf()
}

// replaceResolvConf renames a new file into place, as NetworkManager does.
func (a *agent) replaceResolvConf() {
	a.succeed("sh", "-ec", "echo nameserver 127.0.0.1 >/etc/resolv.new; chmod 644 /etc/resolv.new; mv /etc/resolv.new /etc/resolv.conf")
}

func TestTasksReachAResolverOnLoopback(t *testing.T) {
	if !isolated(t) {
		return
	}
	a := newAgent(localhost(t), "-server", "-client", "-network-interface", "lo")
	a.resolveOnLoopback()
	a.withDocker("")
	a.start()

	// Each round asks for the name that the shared directory holds.
	script := func(lookUp string) string {
		return fmt.Sprintf(`while :; do name=$(cat $NOMAD_ALLOC_DIR/name || echo before); `+
			`%s $name.test. | grep -q 192.0.2.7 && echo $name; sleep 0.2; done`, lookUp)
	}
	const busybox = "busybox nslookup -type=a"
	process := func(driver, script string) string {
		return fmt.Sprintf("task %[1]q {\ndriver = %[1]q\nkill_signal = \"SIGKILL\"\n"+
			"config {\ncommand = \"/bin/sh\"\nargs = [\"-c\", %[2]q]\n}\n}", driver, script)
	}
	container := containerTask("docker", dockertest.Image, script("nslookup -type=a"), "")
	const searches = `dns { searches = ["example.test"] }`
	grouped := a.runGroup("grouped", "network {\nmode = \"bridge\"\n"+searches+"\n}", container,
		process("raw_exec", "export RES_OPTIONS=use-vc; "+script("getent ahostsv4")), // over TCP
		process("exec", "busybox httpd -p 53 && "+script(busybox)))                   // Port 53 is free, also for nobody.
	plain := a.runGroup("plain", "network {\n"+searches+"\n}", container)
	resolves := func(name string) {
		for task := range strings.FieldsSeq("docker raw_exec exec") {
			a.shows(name, "alloc", "logs", grouped.ID, task)
		}
		a.shows(name, "alloc", "logs", plain.ID, "docker")
	}
	resolves("before")

	a.kill()
	a.replaceResolvConf()
	for _, id := range []string{grouped.ID, plain.ID} {
		writeFile(t, a.path("data", "alloc", id, "alloc", "name"), "after")
	}
	resolvesWithoutAgent := func(id, task string) {
		eventuallyShows(t, "after", func() string {
			log, _ := os.ReadFile(a.path("data", "alloc", id, "alloc", "logs", task+".stdout.0"))
			return string(log)
		})
	}
	resolvesWithoutAgent(grouped.ID, "exec")
	a.start()
	resolves("after")
}
