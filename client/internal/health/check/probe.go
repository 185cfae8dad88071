package check

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"syscall"

	"github.com/berth-scheduler/berth/client/internal/network/reach"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const userAgent = "Berth Health Check"

func (s *Spec) probe(ctx context.Context) Result {
	probe := s.probeTCP
	switch strings.ToLower(s.Type) {
	case "http":
		probe = s.probeHTTP
	case "grpc":
		probe = s.probeGRPC
	case "script":
		probe = s.probeScript
	}
	result, err := probe(ctx)
	if err != nil {
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			err = fmt.Errorf("no result within the timeout of %v: %w", s.Timeout, err)
		}
		result = Result{Status: structs.ServiceCritical, Output: err.Error()}
	}
	result.Output = strings.ToValidUTF8(result.Output[:min(len(result.Output), maxOutput)], "?")
	return result
}

func (s *Spec) address() string { return net.JoinHostPort(s.Host, strconv.Itoa(s.Port)) }

// dial connects to the check's target, and never to anything else.
func (s *Spec) dial(ctx context.Context) (net.Conn, error) {
	if s.Loopback.IsValid() {
		conn, err := reach.DialFrom(ctx, s.Network.Namespace, "tcp", s.Loopback)
		if !errors.Is(err, syscall.ECONNREFUSED) {
			return conn, err
		}
	}
	if !s.Inside {
		return s.Network.Dial(ctx, s.Host, uint16(s.Port), s.Published)
	}
	to, err := netip.ParseAddrPort(s.address())
	if err != nil {
		return nil, err
	}
	return reach.DialFrom(ctx, s.Network.Namespace, "tcp", to)
}

func (s *Spec) tlsConfig() *tls.Config {
	return &tls.Config{ServerName: cmp.Or(s.TLSServerName, s.Host), InsecureSkipVerify: s.TLSSkipVerify}
}

func (s *Spec) probeTCP(ctx context.Context) (Result, error) {
	conn, err := s.dial(ctx)
	if err != nil {
		return Result{}, err
	}
	conn.Close()
	return Result{Status: structs.ServicePassing, Output: "TCP connect " + s.address() + ": ok"}, nil
}
