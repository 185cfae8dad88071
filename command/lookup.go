package command

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/internal/api"
)

const maxCandidates = 20

func byPrefix(prefix string) url.Values {
	return url.Values{"prefix": {prefix}, "per_page": {strconv.Itoa(maxCandidates)}}
}

// only returns the one match of a prefix. Otherwise the error lists the matches
// or, for none, names the command that lists everything.
func only[T any](matches []T, kind, prefix, lister string, describe func(T) string) (match T, err error) {
	switch {
	case len(matches) == 0 || prefix == "":
		return match, fmt.Errorf("no %s matches %q\nList them with: %s", kind, prefix, lister)
	case len(matches) == 1:
		return matches[0], nil
	}
	var list strings.Builder
	for _, match := range matches[:min(len(matches), maxCandidates)] {
		list.WriteString("\n  " + escape(describe(match)))
	}
	return match, fmt.Errorf("%q matches more than one %s; give more of its ID:%s", prefix, kind, &list)
}

// preferExact returns the matches that a prefix names in full, or else all of them.
func preferExact[T any](matches []T, isExact func(T) bool) []T {
	if !slices.ContainsFunc(matches, isExact) {
		return matches
	}
	return slices.DeleteFunc(matches, func(match T) bool { return !isExact(match) })
}

// findJob returns the job with an ID or a prefix, and moves the session to its namespace.
func (s *session) findJob(prefix string) (*api.JobStub, error) {
	query := byPrefix(prefix)
	if s.client.Namespace == api.AllNamespaces {
		query.Del("per_page") // an exact match comes first only within its namespace
	}
	matches, err := fetch[[]*api.JobStub](s, "jobs", query)
	if err != nil {
		return nil, err
	}
	matches = preferExact(matches, func(job *api.JobStub) bool { return job.ID == prefix })
	job, err := only(matches, "job", prefix, s.hint("job status", ""),
		func(job *api.JobStub) string { return job.ID + "  in -namespace " + job.Namespace })
	if err == nil {
		s.client.Namespace = job.Namespace
	}
	return job, err
}

// findAlloc looks in every namespace unless one was named: the IDs are unique across them.
func (s *session) findAlloc(prefix string) (*api.Allocation, error) {
	matches, err := fetch[[]*api.AllocationStub](s, "allocations", s.anywhere(prefix))
	if err != nil {
		return nil, err
	}
	if len(matches) == 0 && s.cmd.Flags().Lookup("job") != nil && !s.cmd.Flags().Changed("job") {
		if job, err := s.findJob(prefix); err == nil {
			return nil, fmt.Errorf("%q is a job, not an allocation: add -job to use its newest allocation", job.ID)
		}
	}
	stub, err := only(matches, "allocation", prefix, s.hint("job status", "JOB"),
		func(alloc *api.AllocationStub) string { return alloc.ID + "  " + alloc.Name })
	if err != nil {
		return nil, err
	}
	s.client.Namespace = stub.Namespace
	return fetch[*api.Allocation](s, "allocation/"+stub.ID, nil)
}

func (s *session) findEval(prefix string) (*api.Evaluation, error) {
	matches, err := fetch[[]*api.Evaluation](s, "evaluations", s.anywhere(prefix))
	if err != nil {
		return nil, err
	}
	eval, err := only(matches, "evaluation", prefix, s.hint("eval list", ""),
		func(eval *api.Evaluation) string { return eval.ID + "  " + eval.JobID })
	if err != nil {
		return nil, err
	}
	s.client.Namespace = eval.Namespace
	return fetch[*api.Evaluation](s, "evaluation/"+eval.ID, url.Values{"related": {"true"}})
}

func (s *session) anywhere(prefix string) url.Values {
	query := byPrefix(prefix)
	if s.client.Namespace == "" {
		query.Set("namespace", api.AllNamespaces)
	}
	return query
}

// findNode returns the node that -self or the argument names: by ID, prefix or name.
func (s *session) findNode(args []string) (*api.Node, error) {
	if s.is("self") == (len(args) > 0) {
		return nil, usageError(s.cmd, "name one node, or use -self")
	}
	if s.is("self") {
		return s.ownNode()
	}
	matches, err := fetch[[]*api.NodeStub](s, "nodes", byPrefix(args[0]))
	// A name such as "db" or "a1" may happen to start another node's ID.
	if err == nil && (len(matches) == 0 || len(args[0]) < shortIDLength) {
		query := byPrefix("")
		query.Set("filter", "Name == "+strconv.Quote(args[0]))
		var named []*api.NodeStub
		named, err = fetch[[]*api.NodeStub](s, "nodes", query)
		if len(named) > 0 {
			matches = named
		}
	}
	if err != nil {
		return nil, err
	}
	stub, err := only(matches, "node", args[0], "berth node status", func(node *api.NodeStub) string { return node.ID + "  " + node.Name })
	if err != nil {
		return nil, err
	}
	return fetch[*api.Node](s, "node/"+stub.ID, nil)
}

func (s *session) ownNode() (*api.Node, error) {
	self, err := fetch[api.AgentSelf](s, "agent/self", nil)
	if err != nil {
		return nil, err
	}
	id := self.Stats["client"]["node_id"]
	if id == "" {
		return nil, fmt.Errorf("the agent at %s is not a client: name a node instead of -self", s.client.Address)
	}
	return fetch[*api.Node](s, "node/"+id, nil)
}

func (s *session) search(kind, prefix string) (map[string][]string, error) {
	var found api.SearchResponse
	err := s.client.Put(s.ctx, "search", nil, api.SearchRequest{Prefix: prefix, Context: kind}, &found)
	return found.Matches, err
}

// completes offers the cluster's IDs of one kind as a command's first argument.
func completes(kind string) cobra.CompletionFunc {
	return completesWith(func(s *session, prefix string) (ids []string) {
		matches, _ := s.search(kind, prefix) // a shell has nowhere to show an error
		for _, kind := range sortedKeys(matches) {
			ids = append(ids, matches[kind]...)
		}
		return ids
	})
}

func completesWith(find func(s *session, prefix string) []string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		s := newSession(cmd)
		var cancel context.CancelFunc
		s.ctx, cancel = context.WithTimeout(cmd.Root().Context(), 2*time.Second)
		defer cancel()
		// The shell prints them as they are.
		return slices.DeleteFunc(find(s, prefix), func(id string) bool { return escape(id) != id }), cobra.ShellCompDirectiveNoFileComp
	}
}
