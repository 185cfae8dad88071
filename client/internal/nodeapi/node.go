package nodeapi

import (
	"encoding/json"
	"net/http"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/base/errkind"
)

const maxMetaRequest = 1 << 20

func (n Node) hostStats(w http.ResponseWriter, _ *http.Request) {
	if figures, err := n.Host.Collect(); err != nil {
		writeError(w, err)
	} else {
		writeJSON(w, figures)
	}
}

func (n Node) readMeta(w http.ResponseWriter, _ *http.Request) { writeJSON(w, n.Meta.Get()) }

func (n Node) applyMeta(w http.ResponseWriter, r *http.Request) {
	var request api.NodeMetaRequest
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxMetaRequest)).Decode(&request); err != nil {
		writeError(w, errkind.New(errkind.Invalid, "the body must be JSON whose Meta maps keys to strings or null: %w", err))
	} else if meta, err := n.Meta.Apply(request.Meta); err != nil {
		writeError(w, err)
	} else {
		writeJSON(w, meta)
	}
}
