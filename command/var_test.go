package command

import (
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/command/internal/progress"
	"github.com/berth-scheduler/berth/internal/api"
	apiclient "github.com/berth-scheduler/berth/internal/api/client"
)

func TestLifeOfAVariable(t *testing.T) {
	startCluster(t)
	berth(t, 0, "var init", "spec.nv.hcl")
	must.StrNotContains(t, berth(t, 0, "var put @spec.nv.hcl key2=hunter2", `"ModifyIndex"`), "hunter2")
	berth(t, 0, "var get nomad/jobs/example", `"key1": "value 1"`, `"key2": "hunter2"`)
	must.StrNotContains(t, berth(t, 1, "var put nomad/jobs/example a=b", "exists, with modify index", "-force"), "hunter2")

	spec := berth(t, 0, "var get -out hcl nomad/jobs/example")
	writeFile(t, "cert", "one\r\ntwo\n")
	berthWithInput(t, spec, 0, `var put -out table - cert=@cert user=\@home`, "key2 = hunter2", "user = @home")
	berthWithInput(t, spec, 1, "var put -", "Nothing was written")
	must.Eq(t, "one\r\ntwo\n", berth(t, 0, "var get -item cert nomad/jobs/example"))
	berth(t, 1, "var get -item port nomad/jobs/example", "it has cert, key1, key2, user")

	berth(t, 0, "var init -out json")
	berth(t, 0, "namespace apply prod")
	berthWithInput(t, "a=b", 0, "var put -out json -namespace prod other @spec.nv.json key1=-", `"key1": "a=b"`, `"Path": "other"`)
	must.Eq(t, "nomad/jobs/example@default\nother@prod\n", berth(t, 0, "var list -namespace * -out terse"))
	must.Eq(t, "1\n", berth(t, 0, "var list -out go-template -template {{.|len}} nomad"))
	berth(t, 0, "var list -namespace * -out table -per-page 1", "-page-token prod.other")

	berth(t, 1, "var purge -check-index 1 nomad/jobs/example", "Nothing was deleted")
	berth(t, 0, "var purge nomad/jobs/example")
	berth(t, 1, "var get nomad/jobs/example", "there is no variable")
	must.Eq(t, "[]\n", berth(t, 0, "var list"))
}

func TestVariableMistakesNeedNoCluster(t *testing.T) {
	isolate(t)
	writeFile(t, "binary", "\xff\x00")
	berth(t, 1, "var put a=b", "has no path")
	berth(t, 1, "var put a spec.nv.hcl", "@FILE")
	berth(t, 1, "var put a k=@binary", "base64")
	berth(t, 1, "var put a - k=-", "only one argument")
	berth(t, 1, "var put -force -check-index 3 a k=v", "cannot be used together")
	berth(t, 1, "var get -out yaml a", "-out must be one of")
	berth(t, 1, "var lock a @spec.nv.hcl", "give a command")
}

func TestACommandRunsUnderALock(t *testing.T) {
	client := apiclient.Client{Address: startCluster(t).URL}
	t.Setenv("SHELL", "/bin/sh")
	berth(t, 0, "var put a k=v")
	berth(t, 3, "var lock a echo -n held; exit 3", "held")
	must.Eq(t, "v", berth(t, 0, "var get -item k a"))

	var code int
	var output strings.Builder
	var running sync.WaitGroup
	running.Go(func() {
		code = Run(t.Context(), strings.Fields("var lock -ttl 10s a sleep 600; true"), nil, &output, &output)
	})
	var held api.Variable
	must.NoError(t, progress.Watch(t.Context(), client, "var/a", url.Values{}, func(v api.Variable) bool {
		held = v
		return v.Lock != nil
	}))
	berth(t, 0, "var lock -early-return a exit 1", "was not run")
	berth(t, 1, "var put -force a k=w", "is locked")
	berth(t, 1, "var purge a", "is locked")

	held.Items = nil
	must.NoError(t, client.Put(t.Context(), "var/a", url.Values{"lock-release": {"true"}}, held, nil))
	running.Wait()
	must.Eq(t, 1, code)
	must.StrContains(t, output.String(), "the lock was lost")
}
