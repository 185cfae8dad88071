package recording

import (
	"encoding/json"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/server/state"
)

func TestReleasedLogsReplayToTheSameState(t *testing.T) {
	for level := feature.First; level <= feature.Released; level++ {
		t.Run(fmt.Sprint("level ", level), func(t *testing.T) {
			applied := map[string]bool{}
			for _, log := range readLogs(t, fmt.Sprintf("testdata/level-%d.jsonl.zst", level)) {
				replay(t, log, applied)
			}
			fields, err := os.ReadFile(fmt.Sprintf("../testdata/fields/level-%d.txt", level))
			must.NoError(t, err)
			for line := range strings.Lines(string(fields)) {
				if words := strings.Fields(line); words[0] == "command" && !applied[words[2]] {
					t.Errorf("no recorded log applies a %s", words[2])
				}
			}
		})
	}
}

func readLogs(t *testing.T, path string) (logs []Log) {
	file, err := os.Open(path)
	must.NoError(t, err)
	defer file.Close()
	text, err := zstd.NewReader(file)
	must.NoError(t, err)
	defer text.Close()
	for lines := json.NewDecoder(text); lines.More(); {
		var log Log
		must.NoError(t, lines.Decode(&log))
		logs = append(logs, log)
	}
	return logs
}

// replay notes in applied the commands that were not refused.
func replay(t *testing.T, log Log, applied map[string]bool) {
	outcomes, err := Play(log.Steps)
	must.NoError(t, err, must.Sprint(log.Test))
	var suspects []string // the entries since the last digest
	for i, step := range log.Steps {
		command, err := state.Decode(step.Entry)
		must.NoError(t, err)
		name := state.NameOf(command)
		applied[name] = applied[name] || !step.Outcome.Refused
		suspects = append(suspects, fmt.Sprint(step.Index, " ", name))
		if !reflect.DeepEqual(step.Outcome, outcomes[i]) {
			t.Errorf("the log of %s goes another way at one of %q: put the change behind a feature level\nthen: %+v\nnow:  %+v",
				log.Test, suspects, step.Outcome, outcomes[i])
			return
		}
		if step.Outcome.Rows != nil {
			suspects = nil
		}
	}
}
