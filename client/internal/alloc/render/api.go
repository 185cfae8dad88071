package render

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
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

var errDenied = errors.New("permission denied: attach an ACL policy to the job")

// API reads from the servers as one task.
type API struct {
	Shared    *Shared
	Namespace string
	// Workload is the same for the tasks of a namespace that have the same rights.
	Workload string
	// Token returns the task's token, and another if that one is named as refused.
	Token func(ctx context.Context, refused string) (string, error)
}

// reply is the answer to a query. A 404 has a nil body. Without an index, the caller polls.
type reply struct {
	body  []byte
	index uint64
}

// get waits for a change after index, unless that is 0.
func (a API) get(ctx context.Context, query template.Query, index uint64) (reply, error) {
	token, err := a.token(ctx, "")
	if err != nil {
		return reply{}, err
	}
	got, err := a.getWith(ctx, token, query, index)
	if !errors.Is(err, errDenied) {
		return got, err
	}
	// The token may have expired meanwhile, or its key may have been rotated.
	token, err = a.token(ctx, token)
	if err != nil {
		return reply{}, err
	}
	return a.getWith(ctx, token, query, 0)
}

func (a API) token(ctx context.Context, refused string) (string, error) {
	token, err := a.Token(ctx, refused)
	if err != nil {
		return "", fmt.Errorf("no workload identity: %w", err)
	}
	return token, nil
}

func (a API) getWith(ctx context.Context, token string, query template.Query, index uint64) (reply, error) {
	response, body, err := a.send(ctx, token, query, index, http.Header{})
	if err != nil {
		return reply{}, err
	}
	next, _ := strconv.ParseUint(response.header.Get(api.HeaderIndex), 10, 64)
	switch response.status {
	case http.StatusOK:
		return reply{body, next}, nil
	case http.StatusNotFound:
		return reply{index: next}, nil
	case http.StatusForbidden:
		return reply{}, errDenied
	}
	return reply{}, fmt.Errorf("%d %s: %.200s", response.status, http.StatusText(response.status), strings.TrimSpace(string(body)))
}

// admitted asks which of some other tasks may read a query too. In any doubt, none may.
func (a API) admitted(ctx context.Context, query template.Query, tokens []string) []bool {
	allowed := make([]bool, len(tokens))
	token, err := a.token(ctx, "")
	if err != nil {
		return allowed
	}
	response, _, err := a.send(ctx, token, query, 0, http.Header{api.HeaderDecideOnly: {"true"}, api.HeaderOtherTask: tokens})
	if err != nil || response.status != http.StatusNoContent {
		return allowed
	}
	if marks := response.header.Get(api.HeaderAdmitted); len(marks) == len(tokens) {
		for i := range allowed {
			allowed[i] = marks[i] == '1'
		}
	}
	return allowed
}

// head is a response without its body.
type head struct {
	status int
	header http.Header
}

func (a API) send(ctx context.Context, token string, query template.Query, index uint64, header http.Header) (head, []byte, error) {
	params, limit := url.Values{"namespace": {cmp.Or(query.Namespace, a.Namespace)}}, answerTimeout
	if index > 0 {
		params.Set("index", strconv.FormatUint(index, 10))
		params.Set("wait", blockFor.String())
		limit += blockFor + blockFor/16
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	address := "http://localhost/v1/" + query.Path + "?" + strings.TrimPrefix(query.Params+"&"+params.Encode(), "&")
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return head{}, nil, err
	}
	request.Header = header
	request.Header.Set(api.HeaderToken, token)
	response, err := a.Shared.http.Do(request)
	if err != nil {
		return head{}, nil, fmt.Errorf("cannot reach a server: %w", errors.Unwrap(err))
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return head{}, nil, fmt.Errorf("cannot reach a server: %w", err)
	}
	return head{response.StatusCode, response.Header}, body, nil
}
