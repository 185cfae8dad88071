package check

import (
	"context"
	"fmt"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	health "google.golang.org/grpc/health/grpc_health_v1"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func (s *Spec) probeGRPC(ctx context.Context) (Result, error) {
	security := insecure.NewCredentials()
	if s.GRPCUseTLS {
		security = credentials.NewTLS(s.tlsConfig())
	}
	conn, err := grpc.NewClient("passthrough:///"+s.address(), grpc.WithTransportCredentials(security), grpc.WithUserAgent(userAgent),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return s.dial(ctx) }))
	if err != nil {
		return Result{}, err
	}
	defer conn.Close()
	answer, err := health.NewHealthClient(conn).Check(ctx, &health.HealthCheckRequest{Service: s.GRPCService})
	if err != nil {
		return Result{}, err
	}
	result := Result{Status: structs.ServiceCritical, Output: fmt.Sprintf("gRPC %s/%s: %s", s.address(), s.GRPCService, answer.GetStatus())}
	if answer.GetStatus() == health.HealthCheckResponse_SERVING {
		result.Status = structs.ServicePassing
	}
	return result, nil
}
