//go:build linux

package rig

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

var web = &transport{idle: map[string][]*connection{}}

// Object is a JSON object to send.
type Object = map[string]any

// API calls the first server. A route is relative to /v1, unless it starts with a slash.
type API struct {
	Host
	Token string
}

// Response is a whole answer.
type Response struct {
	Header  http.Header
	Body    []byte
	Arrived time.Time // when the headers did
}

// Index returns what a blocking query gives to wait for a later answer.
func (r Response) Index() string { return r.Header.Get("X-Nomad-Index") }

// NextToken names the next page, and is empty on the last.
func (r Response) NextToken() string { return r.Header.Get("X-Nomad-NextToken") }

// Open sends a request, whose body is in as JSON unless that is nil or bytes. Any status but a success is an error.
func (a API) Open(ctx context.Context, method, route string, in any) (*http.Response, error) {
	body, isEncoded := in.([]byte)
	if in != nil && !isEncoded {
		var err error
		body, err = json.Marshal(in)
		if err != nil {
			return nil, err
		}
	}
	if !path.IsAbs(route) {
		route = "/v1/" + route
	}
	request, err := http.NewRequestWithContext(ctx, method, "http://"+a.HTTPAddress()+route, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if a.Token != "" {
		request.Header.Set("X-Nomad-Token", a.Token)
	}
	response, err := web.RoundTrip(request)
	if err != nil {
		return nil, fmt.Errorf("%s %s: %w", method, route, err)
	}
	if response.StatusCode < http.StatusMultipleChoices {
		return response, nil
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body) // the status says enough
	return nil, fmt.Errorf("%s %s: %s: %.300s", method, route, response.Status, text)
}

// readBuffers keep the time that a buffer takes to grow out of a long answer's.
var readBuffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// Call makes one request, and decodes the answer into out unless that is nil.
func (a API) Call(ctx context.Context, method, route string, in, out any) (Response, error) {
	response, err := a.Open(ctx, method, route, in)
	if err != nil {
		return Response{}, err
	}
	defer response.Body.Close()
	r := Response{Header: response.Header, Arrived: time.Now()}
	buffer := readBuffers.Get().(*bytes.Buffer)
	defer readBuffers.Put(buffer)
	buffer.Reset()
	_, err = buffer.ReadFrom(response.Body)
	r.Body = bytes.Clone(buffer.Bytes())
	if err != nil || out == nil {
		return r, err
	}
	return r, json.Unmarshal(r.Body, out)
}

// Get is Call for a read.
func (a API) Get(ctx context.Context, route string, out any) (Response, error) {
	return a.Call(ctx, http.MethodGet, route, nil, out)
}

// KeyTypes returns the type of each published signing key, such as RSA.
func (a API) KeyTypes(ctx context.Context) (types []string, err error) {
	var set struct{ Keys []struct{ Kty string } }
	_, err = a.Get(ctx, "/.well-known/jwks.json", &set)
	for _, key := range set.Keys {
		types = append(types, key.Kty)
	}
	return types, err
}

// With adds a query parameter to a route.
func With(route, key, value string) string {
	separator := "?"
	if strings.Contains(route, "?") {
		separator = "&"
	}
	return route + separator + key + "=" + url.QueryEscape(value)
}

// List reads every page of a list.
func List[T any](ctx context.Context, a API, route string) (all []T, err error) {
	route = With(route, "per_page", "10000")
	seen := map[string]bool{}
	for token := ""; !seen[token]; {
		seen[token] = true
		var page []T
		r, err := a.Get(ctx, With(route, "next_token", token), &page)
		if err != nil {
			return nil, err
		}
		all = append(all, page...)
		token = r.NextToken()
		if token == "" {
			return all, nil
		}
	}
	return nil, fmt.Errorf("%s: a page's token came twice", route)
}

// Watch follows a route with blocking queries until done accepts an answer, and returns when that arrived.
func Watch[T any](ctx context.Context, a API, route string, done func(T) bool) (time.Time, error) {
	route = With(route, "wait", "30s")
	for index := "0"; ; {
		var value T
		r, err := a.Get(ctx, With(route, "index", index), &value)
		if err != nil || done(value) {
			return r.Arrived, err
		}
		if r.Index() != "" {
			index = r.Index()
		}
	}
}

// Retry calls try until it succeeds or the context ends.
func Retry(ctx context.Context, try func() error) error {
	for {
		err := try()
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// Each calls work for 0 to count-1 on a number of goroutines, and returns the first error.
func Each(ctx context.Context, count, workers int, work func(context.Context, int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	var taken atomic.Int64
	for range workers {
		group.Go(func() (err error) {
			for err == nil {
				i := int(taken.Add(1)) - 1
				if i >= count {
					break
				}
				err = work(ctx, i)
			}
			return err
		})
	}
	return group.Wait()
}
