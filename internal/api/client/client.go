// Package client calls the HTTP API of an agent.
package client

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/berth-scheduler/berth/internal/api"
)

const maxErrorSize = 64 << 10

// Client calls one agent. Paths are relative to /v1/ and already escaped.
type Client struct {
	Address   string // such as http://127.0.0.1:4646
	Namespace string
	Region    string
	Token     string
	HTTP      *http.Client // nil means http.DefaultClient
}

// Meta is what an answer's headers say about it.
type Meta struct {
	Index     uint64
	NextToken string
}

// StatusError is an answer other than 200.
type StatusError struct {
	Code    int
	Message string

	retryAfter time.Duration
}

func (e *StatusError) Error() string {
	if e.Message == plainToTLS {
		return "the agent uses TLS: start its address with https://, and name its CA with -ca-cert or BERTH_CACERT"
	}
	return cmp.Or(e.Message, fmt.Sprintf("the agent answered %d %s", e.Code, http.StatusText(e.Code)))
}

// HasStatus reports whether err is an answer with the given HTTP status.
func HasStatus(err error, code int) bool {
	status, ok := errors.AsType[*StatusError](err)
	return ok && status.Code == code
}

// UnreachableError is a request that got no answer.
type UnreachableError struct {
	Address string
	Err     error
}

func (e *UnreachableError) Error() string {
	if remedy := tlsRemedy(e.Err); remedy != "" {
		return fmt.Sprintf("no secure connection to %s: %v\n%s", e.Address, e.Err, remedy)
	}
	return fmt.Sprintf("no agent answers at %s: %v\nStart one with \"berth agent -dev\", or name one with -address or BERTH_ADDR",
		e.Address, e.Err)
}

func (e *UnreachableError) Unwrap() error { return e.Err }

// In returns a client for another namespace.
func (c Client) In(namespace string) Client {
	c.Namespace = namespace
	return c
}

// Get reads path into out.
func (c Client) Get(ctx context.Context, path string, query url.Values, out any) (Meta, error) {
	return c.call(ctx, http.MethodGet, path, query, nil, out)
}

// Put sends in to path and reads the answer into out. Either may be nil.
func (c Client) Put(ctx context.Context, path string, query url.Values, in, out any) error {
	_, err := c.call(ctx, http.MethodPut, path, query, in, out)
	return err
}

// Delete deletes path and reads the answer into out, which may be nil.
func (c Client) Delete(ctx context.Context, path string, query url.Values, out any) error {
	_, err := c.call(ctx, http.MethodDelete, path, query, nil, out)
	return err
}

// Stream returns the body of path, for the caller to close.
func (c Client) Stream(ctx context.Context, path string, query url.Values) (io.ReadCloser, error) {
	response, err := c.send(ctx, http.MethodGet, path, query, nil)
	if err != nil {
		return nil, err
	}
	return response.Body, nil
}

func (c Client) call(ctx context.Context, method, path string, query url.Values, in, out any) (Meta, error) {
	var body bytes.Buffer
	if in != nil {
		if err := json.NewEncoder(&body).Encode(in); err != nil {
			return Meta{}, fmt.Errorf("encoding the request: %w", err)
		}
	}
	response, err := c.send(ctx, method, path, query, func() io.Reader { return bytes.NewReader(body.Bytes()) })
	if err != nil {
		return Meta{}, err
	}
	defer response.Body.Close()
	if out != nil {
		if err := json.NewDecoder(response.Body).Decode(out); err != nil {
			return Meta{}, fmt.Errorf("reading the answer from %s: %w", response.Request.URL.Redacted(), err)
		}
	}
	index, _ := strconv.ParseUint(response.Header.Get(api.HeaderIndex), 10, 64) // not every route has one
	return Meta{Index: index, NextToken: response.Header.Get(api.HeaderNextToken)}, nil
}

// send tries again while the agent is overloaded. body, if set, gives each attempt its own.
func (c Client) send(ctx context.Context, method, path string, query url.Values, body func() io.Reader) (*http.Response, error) {
	return retryOverloaded(ctx, func() (*http.Response, error) {
		if body == nil {
			return c.sendOnce(ctx, method, path, query, nil)
		}
		return c.sendOnce(ctx, method, path, query, body())
	})
}

func (c Client) sendOnce(ctx context.Context, method, path string, query url.Values, body io.Reader) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.url(path, query), body)
	if err != nil {
		return nil, err
	}
	if c.Token != "" {
		request.Header.Set(api.HeaderToken, c.Token)
	}
	response, err := cmp.Or(c.HTTP, http.DefaultClient).Do(request)
	if err != nil {
		return nil, cmp.Or(ctx.Err(), error(&UnreachableError{Address: c.Address, Err: errors.Unwrap(err)}))
	}
	if problem := response.Header.Get(api.HeaderUnknownNamespace); problem != "" {
		response.Body.Close()
		return nil, &StatusError{Code: http.StatusBadRequest, Message: problem}
	}
	if response.StatusCode == http.StatusOK || response.StatusCode == http.StatusNoContent {
		return response, nil
	}
	defer response.Body.Close()
	return nil, c.statusError(response)
}

func (c Client) statusError(response *http.Response) error {
	message, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorSize)) // the status alone still tells
	seconds, _ := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 16)
	return &StatusError{
		Code: response.StatusCode, Message: c.explain(strings.TrimSpace(string(message))), retryAfter: time.Duration(seconds) * time.Second,
	}
}

// explain adds the remedy to a refusal by the ACLs, if no token was sent.
func (c Client) explain(message string) string {
	if c.Token == "" && strings.HasPrefix(message, api.PermissionDenied) {
		return message + "; give an ACL token with -token or BERTH_TOKEN"
	}
	return message
}

func (c Client) url(path string, query url.Values) string {
	all := url.Values{"namespace": {c.Namespace}, "region": {c.Region}}
	maps.Copy(all, query)
	maps.DeleteFunc(all, func(_ string, values []string) bool { return len(values) == 0 || values[0] == "" })
	return strings.TrimSuffix(c.Address, "/") + "/v1/" + path + "?" + all.Encode()
}
