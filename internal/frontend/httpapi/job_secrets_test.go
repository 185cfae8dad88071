package httpapi_test

import (
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/frontend/httpapi"
	"github.com/berth-scheduler/berth/internal/frontend/httpapi/apitest"
	"github.com/berth-scheduler/berth/internal/spec/driver/drivers"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func TestOnlySubmittersSeeARegistrysPassword(t *testing.T) {
	t.Parallel()
	cluster, node := apitest.StartWith(t, httpapi.Config{ACLEnabled: true}), apitest.Node(10)
	node.Attributes["driver.docker"], node.Drivers["docker"] = "1", node.Drivers["raw_exec"]
	cluster.AddPassive(t, node)
	root := bootstrap(t, cluster.URL)
	reader := issue(t, root, `namespace "default" { policy = "read" capabilities = ["plan-job"] }`).SecretID
	writer := issue(t, root, `namespace "default" { policy = "write" }`).SecretID
	ask := func(secret, method, path, body string) (int, string) {
		return send(t, method, cluster.URL+"/v1/"+path, body, api.HeaderToken, secret)
	}
	request := func(auth string) string {
		return `{"Submission": {"Source": "hunter", "VariableFlags": {"pw": "hunter"}, "Variables": "hunter"}, "Job": {"ID": "web",
			"TaskGroups": [{"Name": "g", "Tasks": [{"Name": "t", "Driver": "docker", "Config": {"image": "app", "auth": ` + auth + `}}]}]}}`
	}
	submit := func(body string) {
		status, text := ask(writer, http.MethodPut, "jobs", body)
		must.Eq(t, http.StatusOK, status, must.Sprint(text))
	}
	submit(request(`{"username": "u", "password": "hunter1"}`))
	submit(request(`[{"username": "u", "password": "hunter2"}]`))
	var allocs []api.AllocationStub
	eventually(t, func() bool {
		_, err := root.Get(t.Context(), "allocations", nil, &allocs)
		return err == nil && len(allocs) > 0
	})

	for _, path := range []string{"job/web", "job/web/versions?diffs=true", "allocation/" + allocs[0].ID} {
		_, text := ask(reader, http.MethodGet, path, "")
		must.StrContains(t, text, drivers.Redacted)
		must.StrNotContains(t, text, "hunter")
	}
	_, job, _ := strings.Cut(request(`[{"username": "u", "password": "hunter3"}]`), `"Job"`)
	_, plan := ask(reader, http.MethodPut, "job/web/plan", `{"Diff": true, "Job"`+job)
	must.StrContains(t, plan, `"Type":"Edited","Name":"auth[0][password]","Old":"[REDACTED]","New":"[REDACTED]"`)
	status, _ := ask(reader, http.MethodGet, "job/web/submission", "")
	must.Eq(t, http.StatusForbidden, status)
	for password, listed := range map[string]bool{"hunter2": false, drivers.Redacted: true} {
		_, text := ask(reader, http.MethodGet,
			"jobs?filter="+url.QueryEscape(`TaskGroups.0.Tasks.0.Config.auth.0.password == "`+password+`"`), "")
		must.Eq(t, listed, strings.Contains(text, `"web"`), must.Sprint(text))
	}

	_, hidden := ask(reader, http.MethodGet, "job/web", "")
	status, text := ask(writer, http.MethodPut, "jobs", `{"Job": `+hidden+`}`)
	must.Eq(t, http.StatusBadRequest, status)
	must.StrContains(t, text, "write the password in")
	_, whole := ask(writer, http.MethodGet, "job/web", "")
	submit(`{"Job": ` + whole + `}`)
	var stored structs.Job
	_, err := root.Get(t.Context(), "job/web", nil, &stored)
	must.NoError(t, err)
	must.Eq(t, 1, stored.Version)
	must.Eq(t, []string{"hunter2"}, drivers.Passwords(stored.TaskGroups[0].Tasks[0]))

	submit(strings.Replace(request(`{"password": "${PW}"}`), `"Source": "hunter"`, `"Source": "job {}"`, 1))
	_, text = ask(reader, http.MethodGet, "job/web/submission", "")
	must.StrContains(t, text, "job {}")
	must.StrNotContains(t, text, "hunter")
	_, text = ask(writer, http.MethodGet, "job/web/submission", "")
	must.StrContains(t, text, `"pw":"hunter"`)
}
