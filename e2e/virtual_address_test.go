package e2e

import (
	"fmt"
	"io"
	"net"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

// steadyCalls asks some web servers again and again, each time on a new connection.
type steadyCalls struct {
	mu sync.Mutex
	// answers counts them by server and greeting.
	answers map[[2]string]int
	lost    []error
}

func (s *station) callSteadily(servers ...string) (calls *steadyCalls, stop func()) {
	calls = &steadyCalls{answers: map[[2]string]int{}}
	stopped := make(chan struct{})
	var loops sync.WaitGroup
	for _, server := range servers {
		loops.Go(func() {
			for {
				greeting, err := s.greeting(server)
				calls.mu.Lock()
				calls.answers[[2]string{server, greeting}]++
				if err != nil {
					calls.lost = append(calls.lost, fmt.Errorf("%s: %w", time.Now().Format(time.StampMilli), err))
				}
				calls.mu.Unlock()
				select {
				case <-stopped:
					return
				case <-time.After(2 * time.Millisecond):
				}
			}
		})
	}
	stop = sync.OnceFunc(func() { close(stopped); loops.Wait() })
	s.t.Cleanup(stop)
	return calls, stop
}

func (s *station) greeting(server string) (string, error) {
	var conn net.Conn
	if err := s.inside(func() (err error) { conn, err = net.DialTimeout("tcp", server, 20*time.Second); return err }); err != nil {
		return "", err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(20 * time.Second))
	fmt.Fprint(conn, "GET / HTTP/1.0\r\n\r\n")
	answer, err := io.ReadAll(conn)
	_, body, _ := strings.Cut(string(answer), "\r\n\r\n")
	greeting, _, found := strings.Cut(body, " ")
	if err == nil && !found {
		err = fmt.Errorf("%s answered %q", server, answer)
	}
	return greeting, err
}

// awaitMore returns once each server has given a greeting some more times.
func (c *steadyCalls) awaitMore(t *testing.T, greeting string, servers ...string) {
	count := func(server string) int {
		c.mu.Lock()
		defer c.mu.Unlock()
		return c.answers[[2]string{server, greeting}]
	}
	for _, server := range servers {
		wanted := count(server) + 20
		eventually(t, func() error {
			if count(server) < wanted {
				return fmt.Errorf("%s does not say %s", server, greeting)
			}
			return nil
		})
	}
}

// The job has no shutdown_delay, and its server ends at once on its signal.
func TestUpdateAndDrainLoseNoCall(t *testing.T) {
	if !isolated(t) {
		return
	}
	c := newCluster(t, 1, 2)
	server := c.servers[0]
	server.configure("network", `server { cluster_network { cidrs = ["10.96.0.0/16"] } }`)
	c.start()
	web := func(greeting string) job {
		return job{name: "web", count: 2, script: "NOMAD_ALLOC_ADDR_http=127.0.0.1:8080 " + serveWeb(greeting), group: onNetwork("bridge") + `
			spread { attribute = "${node.unique.name}" }
			migrate { min_healthy_time = "100ms" }
			service {
			  name = "web"
			  port = "8080"
			  connect {
			    sidecar_service {}
			  }
			  check {
			    type     = "http"
			    path     = "/"
			    expose   = true
			    interval = "1s"
			    timeout  = "20s"
			  }
			}`}
	}
	server.submit(job{name: "caller", group: onNetwork("bridge") + `
		constraint {
		  attribute = "${node.unique.name}"
		  value     = "client1"
		}
		service {
		  name = "caller"
		  connect {
		    sidecar_service {
		      proxy {
		        upstreams {
		          destination_name = "web"
		          local_bind_port  = 9000
		        }
		      }
		    }
		  }
		}`})
	caller := c.clients[0].stationOf(server.await("caller", "running", 1)[0])
	server.submit(web("old"))
	server.shows("successful", "job", "deployments", "-latest", "web")
	servers := []string{"127.0.0.1:9000", ""}
	eventually(t, func() error {
		listing, _ := c.clients[0].try("nft", "list", "map", "inet", "berth-berth", "virtual_orders_v4")
		servers[1] = regexp.MustCompile(`\d+(\.\d+){3}`).FindString(listing) + ":80"
		_, err := caller.greeting(servers[1])
		return err
	})
	eventually(t, func() error { _, err := caller.greeting(servers[0]); return err })

	calls, stop := caller.callSteadily(servers...)
	calls.awaitMore(t, "old", servers...)
	server.submit(web("new"))
	server.await("web", "complete", 2)
	var drained string
	for _, alloc := range server.await("web", "running", 2) {
		if c.clientOf(alloc) == c.clients[1] {
			drained = alloc.NodeID
		}
	}
	must.NotEq(t, "", drained)
	server.berth("node", "drain", "-enable", "-yes", drained)
	server.await("web", "running", 2)
	calls.awaitMore(t, "new", servers...)
	stop()
	must.SliceEmpty(t, calls.lost)
}
