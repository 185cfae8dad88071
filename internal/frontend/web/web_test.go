package web

import (
	"io/fs"
	"net/http"
	"net/http/httptest"
	"regexp"
	"testing"

	"github.com/shoenig/test"
	"github.com/shoenig/test/must"
)

func ask(method, path, knownTag string) *httptest.ResponseRecorder {
	api := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTeapot) })
	request, answer := httptest.NewRequest(method, path, nil), httptest.NewRecorder()
	request.Header.Set("If-None-Match", knownTag)
	WithPages(api).ServeHTTP(answer, request)
	return answer
}

func TestPaths(t *testing.T) {
	for path, want := range map[string]int{
		"/": http.StatusTemporaryRedirect, "/ui": http.StatusTemporaryRedirect,
		"/ui/": http.StatusOK, "/ui/jobs/a%2Fb@default": http.StatusOK, "/ui/assets/app.js": http.StatusOK,
		"/ui/assets/": http.StatusNotFound, "/ui/assets/absent.js": http.StatusNotFound, "/ui/assets/../web.go": http.StatusNotFound,
		"/v1/jobs": http.StatusTeapot, "/uid": http.StatusTeapot,
	} {
		test.Eq(t, want, ask(http.MethodGet, path, "").Code, test.Sprint(path))
	}
	test.Eq(t, "/ui/", ask(http.MethodGet, "/", "").Header().Get("Location"))
	test.Eq(t, http.StatusMethodNotAllowed, ask(http.MethodPost, "/ui/", "").Code)
}

func TestEveryFileIsTypedGuardedAndSelfContained(t *testing.T) {
	outside := regexp.MustCompile(`(?:src=|href=|from |import |url\()["']?(?:\w+:)?//`)
	must.NoError(t, fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		answer, about := ask(http.MethodGet, root+name, ""), test.Sprint(name)
		test.NotEq(t, "", answer.Header().Get("Content-Type"), about)
		test.StrHasPrefix(t, "default-src 'none'; script-src 'self';", answer.Header().Get("Content-Security-Policy"), about)
		test.Eq(t, "", outside.FindString(answer.Body.String()), about)
		test.Eq(t, http.StatusNotModified, ask(http.MethodGet, root+name, answer.Header().Get("ETag")).Code, about)
		return nil
	}))
}
