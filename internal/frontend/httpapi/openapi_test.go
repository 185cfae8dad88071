package httpapi_test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"net/netip"
	"os"
	"path"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/shoenig/test/must"
	"go.yaml.in/yaml/v2"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/frontend/httpapi"
	"github.com/berth-scheduler/berth/internal/frontend/httpapi/apitest"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// nomadsRoutes matches what Nomad serves too. Every other route must be described.
var nomadsRoutes = regexp.MustCompile(`^(/\.well-known/.*|/debug/.*|/v1/(` +
	`(acl|agent|allocations?|client|deployments?|evaluations?|event|jobs|metrics|namespaces?|nodes|node/pools?|operator|plugins?|` +
	`regions|scaling|search|services?|status|system|validate|vars?|volumes?)(/.*)?|` +
	`job/\{id\}(/(actions?|allocations|deployments?|dispatch(/payload)?|evaluate|evaluations|periodic/force|plan|revert|scale|services|` +
	`stable|submission|summary|versions(/.*)?))?|` +
	`node/\{id\}(/(allocations|drain|eligibility|evaluate|purge))?))$`)

type openAPI struct {
	Paths      map[string]struct{ Get, Put, Delete *operation }
	Components struct {
		Schemas   map[string]*schema
		Responses map[string]payload
	}
}

type operation struct {
	RequestBody payload `yaml:"requestBody"`
	Responses   map[string]payload
}

type payload struct {
	Ref     string `yaml:"$ref"`
	Content map[string]struct{ Schema *schema }
}

type schema struct {
	Ref        string `yaml:"$ref"`
	Type       string
	Items      *schema
	Properties map[string]*schema
}

func readOpenAPI(t *testing.T) (document openAPI, operations map[string]*operation) {
	text, err := os.ReadFile("../../../docs/openapi.yaml")
	must.NoError(t, err)
	must.NoError(t, yaml.Unmarshal(text, &document))
	operations = map[string]*operation{}
	for pattern, item := range document.Paths {
		operations["GET "+pattern], operations["PUT "+pattern], operations["DELETE "+pattern] = item.Get, item.Put, item.Delete
	}
	maps.DeleteFunc(operations, func(_ string, op *operation) bool { return op == nil })
	return document, operations
}

func (d openAPI) schemaOf(p payload) *schema {
	if p.Ref != "" {
		p = d.Components.Responses[path.Base(p.Ref)]
	}
	return p.Content["application/json"].Schema
}

func (d openAPI) mustDescribe(t *testing.T, s *schema, goType reflect.Type) {
	must.NotNil(t, s, must.Sprint("no schema for ", goType))
	switch kind := goType.Kind(); {
	case s.Ref != "":
		d.mustDescribe(t, d.Components.Schemas[path.Base(s.Ref)], goType)
	case goType == reflect.TypeFor[netip.Prefix]():
		must.Eq(t, "string", s.Type)
	case kind == reflect.Pointer:
		d.mustDescribe(t, s, goType.Elem())
	case kind == reflect.Slice:
		must.Eq(t, "array", s.Type, must.Sprint(goType))
		d.mustDescribe(t, s.Items, goType.Elem())
	case kind == reflect.Struct:
		fields := map[string]reflect.Type{}
		for field := range goType.Fields() {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			fields[cmp.Or(name, field.Name)] = field.Type
		}
		must.Eq(t, slices.Sorted(maps.Keys(fields)), slices.Sorted(maps.Keys(s.Properties)), must.Sprint(goType))
		for name, fieldType := range fields {
			d.mustDescribe(t, s.Properties[name], fieldType)
		}
	default:
		names := map[string]string{"bool": "boolean", "string": "string", "int": "integer", "uint": "integer", "float": "number"}
		must.Eq(t, names[strings.TrimRight(kind.String(), "0123456789")], s.Type, must.Sprint(goType))
	}
}

func TestOpenAPIHasTheRoutesBeyondNomads(t *testing.T) {
	_, operations := readOpenAPI(t)
	var own []string
	for _, route := range httpapi.Routes() {
		if pattern := strings.ReplaceAll(route.Pattern, "...", ""); !nomadsRoutes.MatchString(pattern) {
			own = append(own, route.Method+" "+pattern)
		}
	}
	slices.Sort(own)
	must.Eq(t, own, slices.Sorted(maps.Keys(operations)))
}

func TestOpenAPIDescribesWhatHandlersAnswer(t *testing.T) {
	document, operations := readOpenAPI(t)
	cluster, node := apitest.Start(t), apitest.Node(0)
	node.ENI = &structs.NodeENI{Way: structs.ENIDevice, Limit: 1}
	cluster.AddPassive(t, node)
	send := func(method, target string, body any) []byte {
		encoded, err := json.Marshal(body)
		must.NoError(t, err)
		request, err := http.NewRequestWithContext(t.Context(), method, cluster.URL+target, bytes.NewReader(encoded))
		must.NoError(t, err)
		response, err := http.DefaultClient.Do(request)
		must.NoError(t, err)
		defer response.Body.Close()
		answer, err := io.ReadAll(response.Body)
		must.NoError(t, err)
		must.Eq(t, http.StatusOK, response.StatusCode, must.Sprintf("%s %s: %s", method, target, answer))
		return answer
	}
	job := json.RawMessage(`{"Job": {"ID": "web", "TaskGroups": [{"Name": "app", "Networks": [{"Mode": "cni/small"}],
		"Services": [{"Name": "web", "Provider": "nomad"}],
		"Tasks": [{"Name": "main", "Driver": "raw_exec", "Config": {"command": "true"}}]}]}}`)
	send("PUT", "/v1/jobs", job)
	policy := api.NetworkPolicy{Name: "p", Ingress: []api.NetworkRule{{CIDRs: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}}}}

	for _, call := range []struct {
		operation, id string
		body, answer  any
	}{
		{"GET /v1/job/{id}/explain", "web", nil, new(api.JobExplanation)},
		{"PUT /v1/job/{id}/explain", "web", job, new(api.JobExplanation)},
		{"PUT /v1/node/{id}/manage", node.ID, api.NodeManageRequest{Managed: new(true)}, new(api.NodeUpdateResponse)},
		{"PUT /v1/ipam/pool/{id}", "p", api.IPPool{Network: "cni/other", Addresses: []string{"10.0.0.8/29"}, Prefix: 24}, nil},
		{"GET /v1/ipam/pool/{id}", "p", nil, new(api.IPPool)},
		{"GET /v1/ipam/pools", "", nil, new([]api.IPPool)},
		{"GET /v1/ipam/claims", "", nil, new([]api.AddressClaim)},
		{"GET /v1/virtual-address/{id}", "web", nil, new(api.VirtualAddress)},
		{"GET /v1/capacity", "", nil, new(api.ClusterCapacity)},
		{"DELETE /v1/ipam/pool/{id}", "p", nil, nil},
		{"PUT /v1/network/policy/{id}", "p", policy, nil},
		{"PUT /v1/network/policies", "", []api.NetworkPolicy{policy}, new([]api.NetworkPolicyStatus)},
		{"GET /v1/network/policies", "", nil, new([]api.NetworkPolicy)},
		{"GET /v1/network/policy/{id}", "p", nil, new(api.NetworkPolicy)},
		{"GET /v1/network/policy/{id}/status", "p", nil, new(api.NetworkPolicyStatus)},
		{"GET /v1/network/job/{id}", "web", nil, new(api.JobNetwork)},
		{"GET /v1/network/check", "?from=web&to=web&port=80", nil, new(api.NetworkCheck)},
		{"DELETE /v1/network/policy/{id}", "p", nil, nil},
	} {
		must.MapContainsKey(t, operations, call.operation)
		described := operations[call.operation]
		delete(operations, call.operation)
		if body := document.schemaOf(described.RequestBody); body != nil && body.Ref != "" { // a job's shape is Nomad's
			document.mustDescribe(t, body, reflect.TypeOf(call.body))
		}
		method, pattern, _ := strings.Cut(call.operation, " ")
		if strings.HasPrefix(call.id, "?") {
			pattern += "{id}"
		}
		answer := send(method, strings.Replace(pattern, "{id}", call.id, 1), call.body)
		shape := document.schemaOf(described.Responses["200"])
		if call.answer == nil {
			must.Nil(t, shape)
			must.SliceEmpty(t, answer)
			continue
		}
		document.mustDescribe(t, shape, reflect.TypeOf(call.answer))
		decoder := json.NewDecoder(bytes.NewReader(answer))
		decoder.DisallowUnknownFields()
		must.NoError(t, decoder.Decode(call.answer), must.Sprint(call.operation))
	}
	must.MapEmpty(t, operations)
}
