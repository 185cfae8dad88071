package agent_test

import (
	"context"
	"encoding/json"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/agent"
	"github.com/berth-scheduler/berth/internal/testenv"
)

func newAgent(t *testing.T, sources agent.Sources, log *os.File) (*agent.Agent, error) {
	t.Helper()
	config, err := agent.LoadConfig(sources)
	must.NoError(t, err)
	return agent.New(config, log)
}

func TestAgentGivesBackWhatItTakes(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	dir := t.TempDir()
	log, err := os.Create(filepath.Join(dir, "log"))
	must.NoError(t, err)
	defer log.Close()
	sources := agent.Sources{Dev: true, Settings: []agent.Setting{
		{Key: []string{"data_dir"}, Value: filepath.Join(dir, "data")},
		{Key: []string{"log_json"}, Value: "true"},
	}}

	squatter, err := net.Listen("tcp", "127.0.0.1:4647")
	must.NoError(t, err)
	_, err = newAgent(t, sources, log)
	must.ErrorContains(t, err, "4647")
	squatter.Close()

	for range 2 {
		running, err := newAgent(t, sources, log)
		must.NoError(t, err)
		ctx, stop := context.WithCancel(t.Context())
		result := make(chan error)
		go func() { result <- running.Run(ctx) }()
		response, err := http.Get("http://127.0.0.1:4646/v1/jobs")
		must.NoError(t, err)
		response.Body.Close()
		must.Eq(t, http.StatusOK, response.StatusCode)
		running.Reload(agent.Sources{Dev: true})
		stop()
		must.NoError(t, <-result)
	}

	text, err := os.ReadFile(log.Name())
	must.NoError(t, err)
	must.StrContains(t, string(text), "restart the agent")
	for line := range strings.Lines(string(text)) {
		must.True(t, json.Valid([]byte(line)), must.Sprint(line))
	}
}
