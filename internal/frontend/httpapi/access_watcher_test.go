package httpapi_test

import (
	"bytes"
	"io"
	"net/http"
	"runtime"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/api"
	apiclient "github.com/berth-scheduler/berth/internal/api/client"
	"github.com/berth-scheduler/berth/internal/frontend/httpapi"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
)

// follow opens a stream, and returns what is closed when that ends.
func follow(t *testing.T, url, secret string) <-chan struct{} {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	must.NoError(t, err)
	request.Header.Set(api.HeaderToken, secret)
	response, err := http.DefaultClient.Do(request) //nolint:bodyclose // the goroutine does
	must.NoError(t, err)
	must.Eq(t, http.StatusOK, response.StatusCode, must.Sprint(url))
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		defer response.Body.Close()
		_, _ = io.Copy(io.Discard, response.Body) // it may be cut off
	}()
	return ended
}

func receive[T any](t *testing.T, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(time.Minute):
		t.Fatal("the request goes on")
	}
	return value
}

// awaitBlocked waits until so many queries block. A test that calls it must not be parallel.
func awaitBlocked(t *testing.T, count int) {
	stacks := make([]byte, 8<<20)
	eventually(t, func() bool {
		return bytes.Count(stacks[:runtime.Stack(stacks, true)], []byte("(*handler).awaitChange(")) == count
	})
}

func TestRequestsEndWithTheirCallersRights(t *testing.T) {
	servers := startServers(t, 3, httpapi.Config{ACLEnabled: true, MinTokenTTL: time.Millisecond})
	client, root := startNode(t, servers[0], true), bootstrap(t, servers[0].url)
	alloc := place(t, root, "web")
	const rules = `namespace "*" { capabilities = ["read-job", "read-fs", "alloc-exec", "alloc-node-exec"] }`
	agents := []string{servers[0].url, servers[1].url, servers[2].url, client.url}
	open := func(secret string) (streams []<-chan struct{}, queries []<-chan answer) {
		for _, agent := range agents {
			for _, path := range []string{
				"event/stream?topic=Job", "client/fs/logs/" + alloc.ID + "?follow=true",
				"client/allocation/" + alloc.ID + "/exec?task=main&follow=true",
			} {
				streams = append(streams, follow(t, agent+"/v1/"+path, secret))
			}
			for _, path := range []string{"job/web/versions", "allocation/" + alloc.ID} {
				queries = append(queries, block(t, apiclient.Client{Address: agent, Token: secret}, path))
			}
		}
		return streams, queries
	}
	kept, _ := open(issue(t, root, rules).SecretID)

	deleted, narrowed := issue(t, root, rules), issue(t, root, rules)
	streams, queries := open(deleted.SecretID)
	moreStreams, moreQueries := open(narrowed.SecretID)
	awaitBlocked(t, 3*len(queries)) // one that came after the change would wait for an allocation that seems missing
	must.NoError(t, root.Delete(t.Context(), "acl/token/"+deleted.AccessorID, nil, nil))
	// The routes' own rules still admit it, for other namespaces.
	must.NoError(t, root.Put(t.Context(), "acl/policy/"+narrowed.Policies[0], nil, api.ACLPolicy{Rules: rules + `
		namespace "default" { policy = "deny" }`}, nil))
	for _, ended := range append(streams, moreStreams...) {
		receive(t, ended)
	}
	for _, done := range append(queries, moreQueries...) {
		must.Error(t, receive(t, done).err)
	}

	var brief api.ACLToken
	must.NoError(t, root.Put(t.Context(), "acl/token", nil, map[string]string{"Type": "management", "ExpirationTTL": "1s"}, &brief))
	_, text := send(t, http.MethodGet, servers[0].url+"/v1/namespaces?index=999999", "", api.HeaderToken, brief.SecretID)
	must.StrContains(t, text, "ACL token expired")

	signed, err := rpc.SignIdentities.Call(t.Context(), client.rpc,
		&rpc.SignRequest{Credentials: client.credentials, AllocID: alloc.ID, Task: "main", Names: []string{"default"}})
	must.NoError(t, err)
	asTask := block(t, apiclient.Client{Address: client.url, Token: signed.ByName["default"]}, "services")
	for _, ended := range kept {
		select {
		case <-ended:
			t.Fatal("a stream has ended with another's token")
		default:
		}
	}
	client.complete(t, alloc.ID)
	must.ErrorContains(t, receive(t, asTask).err, "has ended")
}

func TestAServerThatIsCutOffEndsItsStreams(t *testing.T) {
	t.Parallel()
	servers := startServers(t, 2, httpapi.Config{ACLEnabled: true, MaxSilentLeader: 5 * time.Second})
	startNode(t, servers[1], true)
	root := bootstrap(t, servers[0].url)
	id, base := place(t, root, "web").ID, servers[1].url+"/v1/client/"
	logs := follow(t, base+"fs/logs/"+id+"?follow=true", root.Token)
	must.NoError(t, servers[0].Close())
	receive(t, logs)

	_, text := send(t, http.MethodPost, base+"allocation/"+id+"/restart", "{}", api.HeaderToken, root.Token)
	must.StrContains(t, text, "out of touch")
	_, text = send(t, http.MethodGet, base+"allocation/"+id+"/exec?task=main", "", api.HeaderToken, root.Token, "Upgrade", "websocket")
	must.StrContains(t, text, "out of touch")
	receive(t, follow(t, base+"fs/ls/"+id, root.Token))
}
