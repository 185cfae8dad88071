package render

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/spec/template"
)

const (
	// blockFor is how long a query waits for a change. The servers add up to a sixteenth.
	blockFor = 5 * time.Minute
	// answerTimeout is what a query is given beyond that.
	answerTimeout = 30 * time.Second
)

// API reads from the servers as one task.
type API struct {
	HTTP      *http.Client
	Namespace string
	Token     func(context.Context) (string, error)
}

// NewHTTPClient returns what a node's tasks share to reach the servers.
func NewHTTPClient(dial func(context.Context) (net.Conn, error)) *http.Client {
	return &http.Client{Transport: &http.Transport{
		DialContext:         func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) },
		MaxIdleConnsPerHost: 16, IdleConnTimeout: 10 * time.Second, DisableCompression: true,
	}}
}

// get waits for a change after index, unless that is 0. A 404 is a nil body.
func (a API) get(ctx context.Context, query template.Query, index uint64) (body []byte, next uint64, err error) {
	params, limit := url.Values{"namespace": {cmp.Or(query.Namespace, a.Namespace)}}, answerTimeout
	if index > 0 {
		params.Set("index", strconv.FormatUint(index, 10))
		params.Set("wait", blockFor.String())
		limit += blockFor + blockFor/16
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	token, err := a.Token(ctx)
	if err != nil {
		return nil, 0, fmt.Errorf("no workload identity: %w", err)
	}
	address := "http://localhost/v1/" + query.Path + "?" + strings.TrimPrefix(query.Params+"&"+params.Encode(), "&")
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, 0, err
	}
	request.Header.Set(api.HeaderToken, token)
	response, err := a.HTTP.Do(request)
	if err != nil {
		return nil, 0, fmt.Errorf("cannot reach a server: %w", errors.Unwrap(err))
	}
	defer response.Body.Close()
	body, err = io.ReadAll(response.Body)
	if err != nil {
		return nil, 0, fmt.Errorf("cannot reach a server: %w", err)
	}
	next, _ = strconv.ParseUint(response.Header.Get(api.HeaderIndex), 10, 64) // without one, the caller polls
	switch response.StatusCode {
	case http.StatusOK:
		return body, next, nil
	case http.StatusNotFound:
		return nil, next, nil
	case http.StatusForbidden:
		if index > 0 { // the token may have expired meanwhile, and there is a newer one
			return a.get(ctx, query, 0)
		}
		return nil, 0, errors.New("permission denied: attach an ACL policy to the job")
	}
	return nil, 0, fmt.Errorf("%s: %.200s", response.Status, strings.TrimSpace(string(body)))
}
