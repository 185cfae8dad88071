package server

import "github.com/berth-scheduler/berth/internal/transport/rpc"

func (s *Server) handleNodeCalls() {
	handleNodeCall(s, rpc.Register, func(r *rpc.RegisterRequest) string { return r.Credentials.NodeID }, s.registerNode)
	handleNodeCall(s, rpc.Heartbeat, func(c *rpc.Credentials) string { return c.NodeID }, s.heartbeat)
	handleNodeCall(s, rpc.Watch, func(r *rpc.WatchRequest) string { return r.Credentials.NodeID }, s.watchAssignments)
	handleNodeCall(s, rpc.Report, func(r *rpc.ReportRequest) string { return r.Credentials.NodeID }, s.reportAllocs)
	handleNodeCall(s, rpc.ReportHealth, func(r *rpc.HealthRequest) string { return r.Credentials.NodeID }, s.reportHealth)
	handleNodeCall(s, rpc.ReadVolume, func(r *rpc.VolumeRequest) string { return r.Credentials.NodeID }, s.readVolume)
	handleNodeCall(s, rpc.SignIdentities, func(r *rpc.SignRequest) string { return r.Credentials.NodeID }, s.signIdentities)
	handleNodeCall(s, rpc.WatchNetwork, func(r *rpc.WatchRequest) string { return r.Credentials.NodeID }, s.watchNetwork)
	s.handleServiceCalls()
	s.handleDrainCalls()
	s.handleDiskCalls()
	s.rpc.HandleTunnels(s.sessions.dial)
}
