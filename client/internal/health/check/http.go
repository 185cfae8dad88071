package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

const maxRedirects = 10

func (s *Spec) probeHTTP(ctx context.Context) (Result, error) {
	request, err := s.request(ctx)
	if err != nil {
		return Result{}, err
	}
	// A new connection each time shows that the service still accepts them.
	transport := &http.Transport{
		// The transport's own context would outlive the probe.
		DialContext:     func(context.Context, string, string) (net.Conn, error) { return s.dial(ctx) },
		TLSClientConfig: s.tlsConfig(), TLSHandshakeTimeout: s.Timeout, DisableKeepAlives: true, MaxResponseHeaderBytes: 64 << 10,
	}
	response, err := (&http.Client{Transport: transport, CheckRedirect: stayOnTarget}).Do(request)
	if err != nil {
		return Result{}, fmt.Errorf("%s: %w", describe(request), errors.Unwrap(err))
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxOutput)) // the status decides

	result := Result{
		Status: structs.ServiceCritical, Code: response.StatusCode,
		Output: describe(request) + ": " + response.Status,
	}
	switch {
	case response.StatusCode < http.StatusBadRequest:
		result.Status = structs.ServicePassing
		return result, nil
	case response.StatusCode == http.StatusTooManyRequests:
		result.Status = structs.ServiceWarning
	}
	// A job must not read through the agent what only the agent can reach.
	if text := strings.TrimSpace(string(body)); text != "" && !s.Foreign {
		result.Output += ": " + text
	}
	return result, nil
}

// describe leaves out the parameters, where a job may have put a variable's value.
func describe(request *http.Request) string {
	location, _, _ := strings.Cut(request.URL.String(), "?")
	return "HTTP " + request.Method + " " + location
}

func (s *Spec) request(ctx context.Context) (*http.Request, error) {
	url := cmp.Or(strings.ToLower(s.Protocol), "http") + "://" + s.address() + "/" + strings.TrimPrefix(s.Path, "/")
	request, err := http.NewRequestWithContext(ctx, cmp.Or(strings.ToUpper(s.Method), http.MethodGet), url, strings.NewReader(s.Body))
	if err != nil {
		return nil, cmp.Or(errors.Unwrap(err), err) // the outer one quotes the URL
	}
	for name, values := range s.Header {
		for _, value := range values {
			request.Header.Add(name, value)
		}
	}
	request.Host = cmp.Or(request.Header.Get("Host"), request.Host)
	request.Header.Set("User-Agent", cmp.Or(request.Header.Get("User-Agent"), userAgent))
	return request, nil
}

// stayOnTarget takes a redirect to anywhere else for the answer.
func stayOnTarget(next *http.Request, via []*http.Request) error {
	switch first := via[0].URL; {
	case next.URL.Scheme != first.Scheme || next.URL.Host != first.Host:
		return http.ErrUseLastResponse
	case len(via) > maxRedirects:
		return errors.New("too many redirects")
	}
	return nil
}
