package httpapi

import (
	"time"

	"github.com/berth-scheduler/berth/internal/api"
)

func (h *handler) introduceNode(r *request) error {
	var body api.IntroductionRequest
	if err := r.decodeOptional(&body); err != nil {
		return err
	}
	token, err := h.Server.Nodes.Introduce(r.Context(), body.NodeName, body.NodePool, time.Duration(body.TTL))
	if err != nil {
		return err
	}
	return r.reply(api.IntroductionResponse{JWT: token})
}
