package httpapi

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/refusal"
	"github.com/berth-scheduler/berth/internal/uuid"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// maxBodySize leaves room for the largest job file together with its JSON form.
const maxBodySize = 32 << 20

// request is one call of a route.
type request struct {
	*http.Request
	w       http.ResponseWriter
	query   url.Values
	id      string // what the pattern's wildcard stands for
	route   *route
	arrived time.Time

	caller
	freshened bool

	// badParam is the first parameter that could not be read. It spares
	// handlers a check for each: they read them all, then look here.
	badParam error
}

func invalid(format string, args ...any) error { return refusal.New(refusal.Invalid, format, args...) }

func notFound(kind string) error { return refusal.New(refusal.NotFound, "%s not found", kind) }

// namespace may be api.AllNamespaces.
func (r *request) namespace() string {
	return cmp.Or(r.query.Get("namespace"), structs.DefaultNamespace)
}

// inNamespace returns a test for the namespaces that the request asks about and may see.
func (r *request) inNamespace() func(string) bool {
	wanted := r.namespace()
	return func(namespace string) bool {
		return (namespace == wanted || wanted == api.AllNamespaces) && r.mayActIn(namespace)
	}
}

func (r *request) refuseParam(name, want string) {
	r.badParam = cmp.Or(r.badParam, invalid("parameter %s=%q is not %s", name, r.query.Get(name), want))
}

func (r *request) boolParam(name string, fallback bool) bool {
	text := r.query.Get(name)
	if text == "" {
		return fallback
	}
	value, err := strconv.ParseBool(text)
	if err != nil {
		r.refuseParam(name, "true or false")
	}
	return value
}

func (r *request) uintParam(name string, bits int) uint64 {
	value, err := strconv.ParseUint(cmp.Or(r.query.Get(name), "0"), 10, bits)
	if err != nil {
		r.refuseParam(name, fmt.Sprintf("a whole number from 0 to %d", ^uint64(0)>>(64-bits)))
	}
	return value
}

func (r *request) readBody() ([]byte, error) {
	var body bytes.Buffer
	body.Grow(int(min(max(r.ContentLength, 0), 64<<10)) + bytes.MinRead)
	if _, err := body.ReadFrom(http.MaxBytesReader(r.w, r.Body, maxBodySize)); err != nil {
		return nil, invalid("reading the request: %w", err)
	}
	return body.Bytes(), nil
}

// decode reads the JSON body into out, a pointer to a struct.
func (r *request) decode(out any) error {
	body, err := r.readBody()
	if err != nil {
		return err
	}
	return decodeJSON(body, out)
}

// decodeOptional is decode for a route that needs no body.
func (r *request) decodeOptional(out any) error {
	body, err := r.readBody()
	if err != nil || len(bytes.TrimSpace(body)) == 0 {
		return err
	}
	return decodeJSON(body, out)
}

// reply answers with value as JSON.
func (r *request) reply(value any) error {
	r.w.Header().Set("Content-Type", "application/json")
	return r.encoder(answerWriter{r.w}).Encode(value)
}

// errCallerLeft ends a request whose answer nobody reads.
var errCallerLeft = errors.New("the caller left")

// answerWriter tells a failure to send an answer from a failure to make one.
type answerWriter struct{ w io.Writer }

func (a answerWriter) Write(data []byte) (int, error) {
	n, err := a.w.Write(data)
	if err != nil {
		return n, errCallerLeft
	}
	return n, nil
}

func (r *request) encoder(w io.Writer) *json.Encoder {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	if pretty := r.query.Get("pretty"); r.query.Has("pretty") && pretty != "0" && pretty != "false" {
		encoder.SetIndent("", "    ")
	}
	return encoder
}

// replyList answers with a JSON list, holding one expanded entry at a time.
func replyList[T, Entry any](r *request, items []T, expand func(T) Entry) error {
	const flushSize = 64 << 10
	r.w.Header().Set("Content-Type", "application/json")
	buffer := bytes.NewBufferString("[")
	encoder := r.encoder(buffer)
	for i, item := range items {
		if i > 0 {
			buffer.WriteByte(',')
		}
		if err := encoder.Encode(expand(item)); err != nil {
			return err
		}
		buffer.Truncate(buffer.Len() - len("\n"))
		if buffer.Len() < flushSize {
			continue
		}
		if _, err := buffer.WriteTo(answerWriter{r.w}); err != nil {
			return err
		}
	}
	buffer.WriteString("]\n")
	_, err := buffer.WriteTo(answerWriter{r.w})
	return err
}

func statusOf(err error) int {
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return http.StatusRequestEntityTooLarge
	}
	switch refusal.KindOf(err) {
	case refusal.Invalid:
		return http.StatusBadRequest
	case refusal.NotFound:
		return http.StatusNotFound
	case refusal.Conflict:
		return http.StatusConflict
	case refusal.Forbidden:
		return http.StatusForbidden
	case refusal.Unavailable:
		return http.StatusServiceUnavailable
	default:
		return http.StatusInternalServerError
	}
}

// writeError answers in plain text, without the line end that http.Error adds:
// Nomad's tools print the body inside a sentence.
func writeError(w http.ResponseWriter, status int, message string) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.WriteHeader(status)
	_, _ = io.WriteString(w, message) // nobody is left to tell if this fails
}

// checkSame refuses a body that is about something other than the path is.
func (r *request) checkSame(kind, inBody string) error {
	if r.id != "" && inBody != "" && inBody != r.id {
		return invalid("the path names %s %q, but the body has %q", kind, r.id, inBody)
	}
	return nil
}

// missing is the error for a path whose UUID names nothing.
func (r *request) missing(kind string) error {
	if !uuid.Valid(r.id) {
		return invalid("%q is not a whole %s ID: find that by listing with ?prefix=", r.id, kind)
	}
	return notFound(kind)
}

// replyWritten answers a write that has nothing to tell but its index.
func (r *request) replyWritten(index uint64, err error) error {
	if err == nil {
		setIndex(r.w, index)
	}
	return err
}
