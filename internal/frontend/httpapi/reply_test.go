package httpapi

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"net/netip"
	"net/url"
	"reflect"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/api"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

var (
	oddTexts  = []string{"a", `"<&>\`, "\x00\n\x7f", "é\u2028😀", "\xff", "a text that is longer than one word of the processor"}
	oddValues = []any{
		time.Unix(1e9, 5).UTC(), netip.MustParseAddr("fd00::1"), netip.MustParsePrefix("10.0.0.0/8"), json.RawMessage(`{"a": 1}`),
	}
)

// fill gives a value's fields random contents, and leaves some empty.
func fill(random *rand.Rand, v reflect.Value, depth int) {
	if depth > 0 && random.IntN(5) == 0 || depth > 12 || !v.CanSet() {
		return
	}
	for _, odd := range oddValues {
		if v.Type() == reflect.TypeOf(odd) {
			v.Set(reflect.ValueOf(odd))
			return
		}
	}
	another := func(t reflect.Type) reflect.Value {
		made := reflect.New(t).Elem()
		fill(random, made, depth+1)
		return made
	}
	switch kind := v.Kind(); {
	case kind == reflect.String:
		v.SetString(oddTexts[random.IntN(len(oddTexts))])
	case kind == reflect.Bool:
		v.SetBool(true)
	case v.CanInt():
		v.SetInt(int64(random.Uint64()) >> random.IntN(64))
	case v.CanUint():
		v.SetUint(random.Uint64() >> random.IntN(64))
	case v.CanFloat():
		v.SetFloat([]float64{1e-9, 0.1, -3, 1e21}[random.IntN(4)])
	case kind == reflect.Pointer:
		v.Set(another(v.Type().Elem()).Addr())
	case kind == reflect.Interface && v.NumMethod() == 0:
		v.Set(another(reflect.TypeOf([]any{"", 0, 0.5, []any{}, map[string]any{}, []map[string]any{}}[random.IntN(6)])))
	case kind == reflect.Struct:
		for _, field := range v.Fields() {
			fill(random, field, depth+1)
		}
	case kind == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 0, 0))
		for range random.IntN(3) {
			v.Set(reflect.Append(v, another(v.Type().Elem())))
		}
	case kind == reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		for range random.IntN(4) {
			v.SetMapIndex(another(v.Type().Key()), another(v.Type().Elem()))
		}
	}
}

func TestAnswersAreEncodedAsTheStandardLibraryWould(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, sample := range []any{
		structs.Job{}, structs.JobSummary{}, structs.Namespace{}, structs.NodePool{}, structs.ServiceRegistration{}, structs.ACLToken{},
		api.JobStub{}, api.JobVersionsResponse{}, api.JobScaleStatus{}, api.JobSubmission{}, api.JobPlanResponse{},
		api.Allocation{}, api.AllocationStub{}, api.Evaluation{}, api.Deployment{}, api.Node{}, api.NodeStub{}, api.ClusterCapacity{},
		api.Volume{}, api.Plugin{}, api.IPPool{}, api.AddressClaim{}, api.Variable{}, api.ACLToken{}, api.ACLPolicy{},
		api.EventFrame{}, api.Metrics{}, api.SearchResponse{}, api.ServiceNamespace{},
	} {
		for i := range 60 {
			value := reflect.New(reflect.TypeOf(sample))
			fill(random, value.Elem(), 0)
			if i%2 == 0 {
				value = value.Elem()
			}
			var want, got bytes.Buffer
			standard, r := json.NewEncoder(&want), &request{query: url.Values{}}
			standard.SetEscapeHTML(false)
			if i%3 == 0 {
				standard.SetIndent("", "    ")
				r.query.Set("pretty", "")
			}
			must.NoError(t, standard.Encode(value.Interface()))
			must.NoError(t, r.encoder(&got).Encode(value.Interface()))
			must.Eq(t, want.String(), got.String(), must.Sprintf("%T", sample))
		}
	}
}
