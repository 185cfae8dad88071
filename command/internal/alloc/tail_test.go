package alloc

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/api"
	apiclient "github.com/berth-scheduler/berth/internal/api/client"
)

func TestTailCountsLinesOfAnyLength(t *testing.T) {
	long := strings.Repeat("x", 40<<10) + "\n"
	text := "first\n" + long + long + "unfinished"
	node := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fromEnd, err := strconv.Atoi(r.FormValue("offset"))
		must.NoError(t, err)
		for data := range slices.Chunk([]byte(text[max(0, len(text)-fromEnd):]), 1000) {
			must.NoError(t, json.NewEncoder(w).Encode(api.StreamFrame{Data: data}))
		}
	}))
	defer node.Close()
	for lines, want := range map[int]string{0: "", 1: "unfinished", 2: long + "unfinished", 9: text} {
		var out strings.Builder
		options := tailOptions{lines: lines, bytes: -1}
		must.NoError(t, options.print(t.Context(), remoteText{client: apiclient.Client{Address: node.URL}}, &out))
		must.Eq(t, want, out.String())
	}
}
