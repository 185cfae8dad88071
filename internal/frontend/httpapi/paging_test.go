package httpapi

import (
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strconv"
	"testing"

	"github.com/shoenig/test/must"
	"pgregory.net/rapid"

	"github.com/berth-scheduler/berth/internal/api"
)

func TestPagesHoldEveryItemOnceInOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		items := rapid.SliceOfDistinct(rapid.Custom(func(t *rapid.T) position {
			return position{Index: rapid.Uint64Range(8, 12).Draw(t, "index"), ID: rapid.StringMatching(`[a-c.]{1,3}`).Draw(t, "id")}
		}), rapid.ID).Draw(t, "items")
		size, reverse := rapid.IntRange(1, 5).Draw(t, "size"), rapid.Bool().Draw(t, "reverse")
		list := listing[position]{order: byCreation, position: func(p position) position { return p }}

		var got []position
		query := url.Values{"per_page": {strconv.Itoa(size)}, "reverse": {strconv.FormatBool(reverse)}}
		for more := true; more; more = query.Get("next_token") != "" {
			w := httptest.NewRecorder()
			page, err := list.page(&request{Request: new(http.Request), w: w, query: query}, scanning(slices.Values(items)))
			must.NoError(t, err)
			must.LessEq(t, size, len(page))
			got = append(got, page...)
			query.Set("next_token", w.Header().Get(api.HeaderNextToken))
		}
		want := slices.SortedFunc(slices.Values(items), position.Compare)
		if reverse {
			slices.Reverse(want)
		}
		must.True(t, slices.Equal(want, got), must.Sprintf("want %v, got %v", want, got))
	})
}
