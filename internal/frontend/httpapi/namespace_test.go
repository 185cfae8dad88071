package httpapi_test

import (
	"net/http"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/frontend/httpapi"
	"github.com/berth-scheduler/berth/internal/frontend/httpapi/apitest"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func TestAnUnknownNamespaceIsNamedOnlyToThoseWhoMaySeeIt(t *testing.T) {
	t.Parallel()
	cluster := apitest.StartWith(t, httpapi.Config{ACLEnabled: true})
	root := bootstrap(t, cluster.URL)
	for _, name := range []string{"team-web", "team-payments"} {
		must.NoError(t, root.Put(t.Context(), "namespace/"+name, nil, structs.Namespace{}, nil))
	}
	token := issue(t, root, `namespace "team-*" { policy = "read" }
		namespace "team-payments" { policy = "deny" }`)
	ask := func(path, namespace string) (int, string) {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, cluster.URL+path+"?namespace="+namespace, nil)
		must.NoError(t, err)
		request.Header.Set(api.HeaderToken, token.SecretID)
		response, err := http.DefaultClient.Do(request)
		must.NoError(t, err)
		defer response.Body.Close()
		return response.StatusCode, response.Header.Get(api.HeaderUnknownNamespace)
	}
	for _, c := range []struct {
		path, namespace string
		status          int
		note            string
	}{
		{"/v1/jobs", "team-web", http.StatusOK, ""},
		{"/v1/jobs", "team-wbe", http.StatusOK, `namespace "team-wbe" does not exist: did you mean "team-web"?`},
		{"/v1/jobs", "team-payment", http.StatusOK, `namespace "team-payment" does not exist: "berth namespace list" shows those that do`},
		{"/v1/jobs", "other", http.StatusForbidden, ""},
		{"/v1/vars", "other", http.StatusOK, ""},
	} {
		status, note := ask(c.path, c.namespace)
		must.Eq(t, c.status, status, must.Sprint(c))
		must.Eq(t, c.note, note)
	}
}
