package doctor

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/berth-scheduler/berth/internal/transport/rpc"
)

const (
	serverTimeout = 10 * time.Second
	// maxSkew allows for the whole seconds of a Date header, and for a slow answer.
	maxSkew = 30 * time.Second
)

// Servers asks each server for its region and leader, the way a node connects,
// but without registering. guard may be nil. If required, one must answer.
func (r *Report) Servers(ctx context.Context, addresses []string, guard rpc.Guard, region string, required bool) {
	answers, errs := make([]greeting, len(addresses)), make([]error, len(addresses))
	var asking sync.WaitGroup
	for i, address := range addresses {
		asking.Go(func() { answers[i], errs[i] = greet(ctx, address, guard) })
	}
	asking.Wait()
	silent := Warning
	if required && !slices.Contains(errs, nil) {
		silent = Failure
	}
	for i, answer := range answers {
		switch check := "server " + addresses[i]; {
		case errs[i] != nil:
			r.Addf(check, silent, "%v: "+
				"check that it runs, that this is its RPC port and no firewall blocks it, and that both tls blocks agree", errs[i])
		case !slices.Contains(answer.regions, region):
			r.Addf(check, Failure, "it serves region %q, not %q: change region, or the server's address", answer.regions, region)
		case answer.leader == "":
			r.Addf(check, Warning, "it answers, but has no leader: start the other servers")
		case answer.skew > maxSkew:
			r.Addf(check, Warning, "its clock differs from this host's by %v, which upsets certificates and tokens: run NTP on both",
				answer.skew)
		default:
			r.Addf(check, OK, "it answers; the leader is %s", answer.leader)
		}
	}
}

type greeting struct {
	regions []string
	leader  string
	skew    time.Duration
}

func greet(ctx context.Context, address string, guard rpc.Guard) (g greeting, err error) {
	ctx, cancel := context.WithTimeout(ctx, serverTimeout)
	defer cancel()
	link := rpc.NewClient([]string{address}, guard)
	defer link.Close()
	transport := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return link.DialHTTP(ctx) }}
	get := func(path string, into any) error {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://localhost/v1/"+path, nil)
		if err != nil {
			return err
		}
		response, err := transport.RoundTrip(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return fmt.Errorf("it answers %s", response.Status)
		}
		if date, err := http.ParseTime(response.Header.Get("Date")); err == nil {
			g.skew = time.Since(date).Abs().Round(time.Second)
		}
		return json.NewDecoder(response.Body).Decode(into)
	}
	err = get("regions", &g.regions)
	if err == nil {
		err = get("status/leader", &g.leader)
	}
	return g, err
}
