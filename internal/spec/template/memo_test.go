package template

import (
	"errors"
	"io/fs"
	"testing"
	"testing/synctest"

	"github.com/shoenig/test/must"
)

// oneTask has a value for every variable of the environment, and an answer for every query.
type oneTask struct {
	env, value string
	err        error
}

func (o oneTask) Env(string) (string, bool) { return o.env, true }
func (oneTask) File(string) ([]byte, error) { return nil, fs.ErrNotExist }
func (o oneTask) Get(Query) ([]byte, error) {
	return []byte(`{"Items": {"v": "` + o.value + `"}}`), o.err
}

func TestARenderingIsSharedOnlyIfItWouldBeTheSame(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var memo Memo
		render := func(text string, task oneTask) []byte {
			result, err := memo.Render(t.Context(), Template{Name: "t", Text: text}, task)
			must.NoError(t, err)
			return result.Content
		}
		const text = `{{ env "E" }}{{ (nomadVar "a").v }}`
		first, second := render(text, oneTask{env: "e", value: "1"}), render(text, oneTask{env: "e", value: "1"})
		must.Eq(t, "e1", string(first))
		must.True(t, &first[0] == &second[0])
		must.Eq(t, "f1", string(render(text, oneTask{env: "f", value: "1"})))
		must.Eq(t, "", string(render(text, oneTask{env: "e", value: "1", err: errors.New("denied")})))
		must.Eq(t, "e2", string(render(text, oneTask{env: "e", value: "2"})))
		for _, varying := range []string{`{{ sprig_randAlphaNum 32 }}`, `{{ timestamp "15:04:05.000000000" }}`} {
			must.NotEq(t, render(varying, oneTask{}), render(varying, oneTask{}))
		}
	})
}
