package server

import "context"

// WhileLeading returns a context that also ends when this server stops leading.
func (s *Server) WhileLeading(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	current, _ := s.office.get()
	if current.duties == nil {
		cancel()
		return ctx, cancel
	}
	stop := context.AfterFunc(current.duties.ctx, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}
