package httpapi

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"strconv"
	"sync"

	"github.com/goccy/go-json"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/server/state"
	"github.com/berth-scheduler/berth/internal/transport/loadshed"
)

// reply answers with value as JSON.
func (r *request) reply(value any) error {
	r.w.Header().Set("Content-Type", "application/json")
	return r.encoder(wholeAnswer{r}).Encode(value)
}

// wholeAnswer is for an answer that comes in one Write. To tell its length saves the writes that frame a chunk.
type wholeAnswer struct{ r *request }

func (a wholeAnswer) Write(data []byte) (int, error) {
	a.r.w.Header().Set("Content-Length", strconv.Itoa(len(data)))
	return answerWriter(a).Write(data)
}

// errCallerLeft ends a request whose answer nobody reads.
var errCallerLeft = errors.New("the caller left")

// answerWriter tells a failure to send an answer from a failure to make one.
type answerWriter struct{ r *request }

func (a answerWriter) Write(data []byte) (int, error) {
	a.r.leaveCore() // the reader may be slow
	n, err := a.r.w.Write(data)
	if err != nil {
		return n, errCallerLeft
	}
	return n, nil
}

// encoder is go-json's, which writes the same bytes as the standard one in under a third of the time.
func (r *request) encoder(w io.Writer) *json.Encoder {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	if pretty := r.query.Get("pretty"); r.query.Has("pretty") && pretty != "0" && pretty != "false" {
		encoder.SetIndent("", "    ")
	}
	return encoder
}

// appendJSON returns a function that appends a value's JSON to out, without a line end.
func (r *request) appendJSON(out *bytes.Buffer) func(any) error {
	encoder := r.encoder(out)
	return func(value any) error {
		if err := encoder.Encode(value); err != nil {
			return err
		}
		out.Truncate(out.Len() - len("\n"))
		return nil
	}
}

// replyList answers with a JSON list, holding one expanded entry at a time.
func replyList[T, Entry any](r *request, items []T, expand func(T) Entry) error {
	var encode func(any) error
	return replyEach(r, items, func(out *bytes.Buffer, item T) error {
		if encode == nil {
			encode = r.appendJSON(out)
		}
		return encode(expand(item))
	})
}

const flushSize = 64 << 10

var listBuffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// replyEach is replyList for a caller who encodes the entries. They all go to the same buffer.
func replyEach[T any](r *request, items []T, encode func(*bytes.Buffer, T) error) error {
	r.w.Header().Set("Content-Type", "application/json")
	buffer := listBuffers.Get().(*bytes.Buffer)
	defer func() {
		buffer.Reset()
		if buffer.Cap() <= 4*flushSize {
			listBuffers.Put(buffer)
		}
	}()
	buffer.WriteByte('[')
	begun := false
	for i, item := range items {
		if r.place == r.gates.CostlyReads {
			r.takeCore()
		}
		if i > 0 {
			buffer.WriteByte(',')
		}
		if err := encode(buffer, item); err != nil {
			return err
		}
		if buffer.Len() < flushSize {
			continue
		}
		begun = true
		if _, err := buffer.WriteTo(answerWriter{r}); err != nil {
			return err
		}
	}
	buffer.WriteString("]\n")
	var out io.Writer = wholeAnswer{r}
	if begun {
		out = answerWriter{r}
	}
	_, err := buffer.WriteTo(out)
	return err
}

func statusOf(err error) int {
	switch {
	case errors.Is(err, errBodyTooLarge), errors.Is(err, errOpenBodyTooLarge):
		return http.StatusRequestEntityTooLarge
	case errors.Is(err, loadshed.ErrStalled):
		return http.StatusRequestTimeout
	}
	switch errkind.KindOf(err) {
	case errkind.Invalid:
		return http.StatusBadRequest
	case errkind.NotFound:
		return http.StatusNotFound
	case errkind.Conflict:
		return http.StatusConflict
	case errkind.Forbidden:
		return http.StatusForbidden
	case errkind.Unavailable:
		return http.StatusServiceUnavailable
	case errkind.Overloaded:
		return http.StatusTooManyRequests
	default:
		return http.StatusInternalServerError
	}
}

// writeError answers in plain text, without the line end that http.Error adds:
// Nomad's tools print the body inside a sentence.
func writeError(w http.ResponseWriter, status int, message string) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	if status == http.StatusTooManyRequests {
		w.Header().Set("Retry-After", retryAfter)
	}
	w.WriteHeader(status)
	_, _ = io.WriteString(w, message) // nobody is left to tell if this fails
}

// replyWritten answers a write that has nothing to tell but its index.
func (r *request) replyWritten(index uint64, err error) error {
	if err == nil {
		setIndex(r.w, index)
	}
	return err
}

// write commits a command, and returns its index.
func (h *handler) write(r *request, command state.Command) (uint64, error) {
	result, err := h.Server.Write(r.Context(), command)
	if err != nil {
		return 0, err
	}
	return result.Index, nil
}
