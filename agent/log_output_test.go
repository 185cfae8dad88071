package agent

import (
	"io"
	"log/syslog"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/agent/internal/config"
)

func TestTheLogIsCopiedToAFileAndToSyslog(t *testing.T) {
	dir := t.TempDir()
	daemon, err := net.ListenPacket("udp", "127.0.0.1:0")
	must.NoError(t, err)
	defer daemon.Close()
	output, err := openLogOutput(config.Log{File: filepath.Join(dir, "berth.log")}, io.Discard)
	must.NoError(t, err)
	defer output.close()
	output.syslog, err = syslog.Dial("udp", daemon.LocalAddr().String(), syslog.LOG_LOCAL0, "berth")
	must.NoError(t, err)

	log := hclog.New(&hclog.LoggerOptions{Output: output})
	log.Warn("yesterday")
	output.rotated = time.Now().Add(-24 * time.Hour)
	log.Info("today")

	current, err := os.ReadFile(filepath.Join(dir, "berth.log"))
	must.NoError(t, err)
	must.StrContains(t, string(current), "today")
	must.StrNotContains(t, string(current), "yesterday")
	old, _ := filepath.Glob(filepath.Join(dir, "berth-*.log"))
	must.Len(t, 1, old)
	packet := make([]byte, 512)
	n, _, err := daemon.ReadFrom(packet)
	must.NoError(t, err)
	must.StrHasPrefix(t, "<132>", string(packet[:n])) // local0.warning

	_, err = openLogOutput(config.Log{File: filepath.Join(dir, "berth.log", "below")}, io.Discard)
	must.ErrorContains(t, err, "log_file")
}
