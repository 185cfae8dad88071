package cli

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

func ByPrefix(prefix string) url.Values {
	return url.Values{"prefix": {prefix}, "per_page": {strconv.Itoa(maxCandidates)}}
}

// Only returns the one match of a prefix. Otherwise the error lists the matches
// or, for none, names the command that lists everything.
func Only[T any](matches []T, kind, prefix, lister string, describe func(T) string) (match T, err error) {
	switch {
	case len(matches) == 0 || prefix == "":
		return match, fmt.Errorf("no %s matches %q\nList them with: %s", kind, prefix, lister)
	case len(matches) == 1:
		return matches[0], nil
	}
	var list strings.Builder
	for _, match := range matches[:min(len(matches), maxCandidates)] {
		list.WriteString("\n  " + Escape(describe(match)))
	}
	return match, fmt.Errorf("%q matches more than one %s; give more of its ID:%s", prefix, kind, &list)
}

// PreferExact returns the matches that a prefix names in full, or else all of them.
func PreferExact[T any](matches []T, isExact func(T) bool) []T {
	if !slices.ContainsFunc(matches, isExact) {
		return matches
	}
	return slices.DeleteFunc(matches, func(match T) bool { return !isExact(match) })
}

// FindJob returns the job with an ID or a prefix, and moves the session to its namespace.
func (s *Session) FindJob(prefix string) (*api.JobStub, error) {
	query := ByPrefix(prefix)
	if s.Client.Namespace == api.AllNamespaces {
		query.Del("per_page") // an exact match comes first only within its namespace
	}
	matches, err := Fetch[[]*api.JobStub](s, "jobs", query)
	if err != nil {
		return nil, err
	}
	matches = PreferExact(matches, func(job *api.JobStub) bool { return job.ID == prefix })
	job, err := Only(matches, "job", prefix, s.Hint("job status", ""),
		func(job *api.JobStub) string { return job.ID + "  in -namespace " + job.Namespace })
	if err == nil {
		s.Client.Namespace = job.Namespace
	}
	return job, err
}

// FindAlloc looks in every namespace unless one was named: the IDs are unique across them.
func (s *Session) FindAlloc(prefix string) (*api.Allocation, error) {
	matches, err := Fetch[[]*api.AllocationStub](s, "allocations", s.Anywhere(prefix))
	if err != nil {
		return nil, err
	}
	if len(matches) == 0 && s.Cmd.Flags().Lookup("job") != nil && !s.Cmd.Flags().Changed("job") {
		if job, err := s.FindJob(prefix); err == nil {
			return nil, fmt.Errorf("%q is a job, not an allocation: add -job to use its newest allocation", job.ID)
		}
	}
	stub, err := Only(matches, "allocation", prefix, s.Hint("job status", "JOB"),
		func(alloc *api.AllocationStub) string { return alloc.ID + "  " + alloc.Name })
	if err != nil {
		return nil, err
	}
	s.Client.Namespace = stub.Namespace
	return Fetch[*api.Allocation](s, "allocation/"+stub.ID, nil)
}

func (s *Session) FindEval(prefix string) (*api.Evaluation, error) {
	matches, err := Fetch[[]*api.Evaluation](s, "evaluations", s.Anywhere(prefix))
	if err != nil {
		return nil, err
	}
	eval, err := Only(matches, "evaluation", prefix, s.Hint("eval list", ""),
		func(eval *api.Evaluation) string { return eval.ID + "  " + eval.JobID })
	if err != nil {
		return nil, err
	}
	s.Client.Namespace = eval.Namespace
	return Fetch[*api.Evaluation](s, "evaluation/"+eval.ID, url.Values{"related": {"true"}})
}

func (s *Session) Anywhere(prefix string) url.Values {
	query := ByPrefix(prefix)
	if s.Client.Namespace == "" {
		query.Set("namespace", api.AllNamespaces)
	}
	return query
}

// FindNode returns the node that -self or the argument names: by ID, prefix or name.
func (s *Session) FindNode(args []string) (*api.Node, error) {
	if s.Is("self") == (len(args) > 0) {
		return nil, UsageError(s.Cmd, "name one node, or use -self")
	}
	if s.Is("self") {
		return s.ownNode()
	}
	matches, err := Fetch[[]*api.NodeStub](s, "nodes", ByPrefix(args[0]))
	// A name such as "db" or "a1" may happen to start another node's ID.
	if err == nil && (len(matches) == 0 || len(args[0]) < shortIDLength) {
		query := ByPrefix("")
		query.Set("filter", "Name == "+strconv.Quote(args[0]))
		var named []*api.NodeStub
		named, err = Fetch[[]*api.NodeStub](s, "nodes", query)
		if len(named) > 0 {
			matches = named
		}
	}
	if err != nil {
		return nil, err
	}
	stub, err := Only(matches, "node", args[0], "berth node status", func(node *api.NodeStub) string { return node.ID + "  " + node.Name })
	if err != nil {
		return nil, err
	}
	return Fetch[*api.Node](s, "node/"+stub.ID, nil)
}

func (s *Session) ownNode() (*api.Node, error) {
	self, err := Fetch[api.AgentSelf](s, "agent/self", nil)
	if err != nil {
		return nil, err
	}
	id := self.Stats["client"]["node_id"]
	if id == "" {
		return nil, fmt.Errorf("the agent at %s is not a client: name a node instead of -self", s.Client.Address)
	}
	return Fetch[*api.Node](s, "node/"+id, nil)
}

func (s *Session) Search(kind, prefix string) (map[string][]string, error) {
	var found api.SearchResponse
	err := s.Client.Put(s.Ctx, "search", nil, api.SearchRequest{Prefix: prefix, Context: kind}, &found)
	return found.Matches, err
}

// Completes offers the cluster's IDs of one kind as a command's first argument.
func Completes(kind string) cobra.CompletionFunc {
	return CompletesWith(func(s *Session, prefix string) (ids []string) {
		matches, _ := s.Search(kind, prefix) // a shell has nowhere to show an error
		for _, kind := range SortedKeys(matches) {
			ids = append(ids, matches[kind]...)
		}
		return ids
	})
}

func CompletesWith(find func(s *Session, prefix string) []string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		s := NewSession(cmd)
		var cancel context.CancelFunc
		s.Ctx, cancel = context.WithTimeout(cmd.Root().Context(), 2*time.Second)
		defer cancel()
		// The shell prints them as they are.
		return slices.DeleteFunc(find(s, prefix), func(id string) bool { return Escape(id) != id }), cobra.ShellCompDirectiveNoFileComp
	}
}
