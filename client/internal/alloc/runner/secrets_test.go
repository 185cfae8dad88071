package runner

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/client/internal/driver"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func TestSecretsAreRedactedHoweverTheyAreSpelt(t *testing.T) {
	const password = `p"ss word/<hunter2>`
	spec := &structs.Task{Name: "t", Config: map[string]any{"command": "${PIN}", "auth": []any{map[string]any{"password": "sesame"}}}}
	hidden := &secrets{tasks: map[string]taskSecrets{}}
	hidden.learn(spec, map[string]string{"PW": "the-former-one"})
	hidden.learn(spec, map[string]string{"PW": password, "PIN": "42", "DEBUG": "1", "EMPTY": "", "URL": "db://me:long-secret@host"})
	for text, want := range map[string]string{
		"mysql -p" + password:                          "mysql -p${PW}",
		fmt.Sprintf("%q", fmt.Sprintf("%q", password)): `"\"${PW}\""`,
		"/h?key=" + url.QueryEscape(password):          "/h?key=${PW}",
		"no the-former-one":                            "no ${PW}",
		"42: exit status 1":                            "${PIN}: exit status 1",
		`bad port "long-secret"`:                       `bad port "${URL}"`,
		"login sesame eyJa.eyJb.c":                     "login [REDACTED] <token>",
	} {
		test.Eq(t, want, hidden.redact(text))
	}
}

func TestRedactionLeavesTheRestOfAMessage(t *testing.T) {
	spec := &structs.Task{Name: "t", Env: map[string]string{"ALIAS": `${env["PIN"]}`}, Config: map[string]any{
		"image": "postgres:15", "args": []any{"-j${WORKERS}", "-p${ALIAS}", "echo $KEY"},
	}}
	hidden := &secrets{tasks: map[string]taskSecrets{}}
	hidden.learn(spec, map[string]string{"WORKERS": "1", "PIN": "abc", "KEY": "k9", "Name": "task", "URL": "postgres://me:long-secret@db"})
	for text, want := range map[string]string{
		"dial 10.9.0.1:8081 after 15s":  "",
		"failed to create shim task":    "",
		"pull the image postgres:15":    "",
		"alloc 07abc9":                  "",
		"bad option -j1":                "bad option -j${WORKERS}",
		"mysql -pabc: not found":        "mysql -p${PIN}: not found",
		`GET /a%20abc, and "\nk9"`:      `GET /a%20${PIN}, and "\n${KEY}"`,
		"postgres://me:long-secret@db.": "${URL}.",
	} {
		test.Eq(t, cmp.Or(want, text), hidden.redact(text))
	}
	hidden.learn(&structs.Task{Name: "t", Config: map[string]any{"command": "${NOMAD_DC}${PIN}"}}, nil)
	test.Eq(t, "dc2${PIN}", hidden.redact("dc2abc"))
}

func TestShortVariablesThatOnlyTheTaskReadsAreHiddenInItsOutput(t *testing.T) {
	status := Status{secrets: &secrets{tasks: map[string]taskSecrets{}}}
	status.secrets.learn(&structs.Task{Name: "t"}, map[string]string{"PW": "hunter2", "PIN": "4711", "WORKERS": "1"})
	must.Eq(t, "db://me:${PW}@db, pin=${PIN}: 1 try in 47110 ms", status.RedactOutput("db://me:hunter2@db, pin=4711: 1 try in 47110 ms"))
}

// quotingDriver fails with a message so long that an event ends within the command.
type quotingDriver struct{ missingDriver }

func (quotingDriver) Start(_ context.Context, _ string, task *driver.Task) (time.Time, error) {
	task.Progress(fmt.Sprint("fetching ", task.Config["command"]))
	return time.Time{}, driver.Permanent(fmt.Errorf("%s %v", strings.Repeat(".", maxEventText-16), task.Config["command"]))
}

func TestAFailedStartQuotesNoVariable(t *testing.T) {
	m := newMachine(t, structs.JobTypeBatch, "t")
	var log strings.Builder
	m.host.Drivers["fake"], m.host.Log = quotingDriver{}, hclog.New(&hclog.LoggerOptions{Output: &log})
	m.spec("t").Config = map[string]any{"command": "mysql -p${PW}"}
	var err error
	m.Runner, err = New(m.host, m.alloc)
	must.NoError(t, err)
	m.Tasks["t"].files.templates.Env = map[string]string{"PW": "hunter2-hunter2"}
	m.stopAgent = func() {}
	must.NoError(t, m.Run(t.Context()))

	report, err := json.Marshal(m.Status().Report)
	must.NoError(t, err)
	for _, text := range []string{string(report), log.String(), m.Status().Redact("check: mysql -phunter2-hunter2")} {
		must.StrContains(t, text, "mysql -p${PW}")
		must.StrNotContains(t, text, "hunter")
	}
}
