package command

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/berth-scheduler/berth/internal/api"
)

func TestAddressAndTokenFallBackTogether(t *testing.T) {
	isolate(t)
	agent := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.Error(w, "got ["+r.Header.Get(api.HeaderToken)+"]", http.StatusForbidden)
	}))
	defer agent.Close()
	t.Setenv("BERTH_TOKEN", "")
	t.Setenv("NOMAD_ADDR", agent.URL)
	t.Setenv("NOMAD_TOKEN", "old")
	berth(t, 1, "node status", "got [old]")
	berth(t, 1, "node status -token given", "got [given]")

	t.Setenv("BERTH_TOKEN", "new")
	berth(t, 1, "node status", "set BERTH_ADDR too")
	berth(t, 1, "node status -address "+agent.URL, "got [new]")

	t.Setenv("BERTH_ADDR", agent.URL)
	t.Setenv("NOMAD_CACERT", "missing.pem")
	berth(t, 1, "node status", "got [new]")
	t.Setenv("BERTH_TOKEN", "")
	berth(t, 1, "node status", "got []", "NOMAD_CACERT, NOMAD_TOKEN")
}
