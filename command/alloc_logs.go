package command

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/berth-scheduler/berth/internal/api"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

type logOptions struct {
	stdout, stderr, follow, tail, byJob bool
	lines, bytes                        int
	task, group                         string
}

func newAllocLogsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "logs ALLOC [TASK]",
		Short: "Print what a task has written",
		Long:  "Print what a task has written: its stdout or, with -f, both its stdout and its stderr.",
		Example: `berth alloc logs 5e3a81c2
			berth alloc logs -f -tail -n 20 -job web`,
		Args: takes(1, 2),
		ValidArgsFunction: func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
			if cmd.Flags().Changed("job") {
				return completes(api.SearchJobs)(cmd, args, prefix)
			}
			return completes(api.SearchAllocs)(cmd, args, prefix)
		},
	}
	var o logOptions
	flags := cmd.Flags()
	flags.BoolVar(&o.stdout, "stdout", false, "Print the task's stdout")
	flags.BoolVar(&o.stderr, "stderr", false, "Print the task's stderr")
	flags.BoolVar(&o.follow, "f", false, "Go on printing as the task writes")
	flags.BoolVar(&o.tail, "tail", false, "Start near the end: 10 lines before it, or as -n or -c says")
	flags.IntVar(&o.lines, "n", -1, "Start this `number` of lines before the end")
	flags.IntVar(&o.bytes, "c", -1, "Start this `number` of bytes before the end")
	flags.StringVar(&o.task, "task", "", "The task's `name`, if the allocation has several")
	flags.BoolVar(&o.byJob, "job", false, "Take ALLOC for a job, and use its newest running allocation")
	flags.StringVar(&o.group, "group", "", "With -job, use an allocation of the group of this `name`")
	addVerboseFlag(cmd)
	return connected(cmd, o.run)
}

func (o *logOptions) run(s *session, args []string) error {
	if o.lines >= 0 && o.bytes >= 0 {
		return usageError(s.cmd, "-n and -c cannot be used together")
	}
	if o.tail && o.lines < 0 && o.bytes < 0 {
		o.lines = 10
	}
	alloc, err := o.findAlloc(s, args[0])
	if err != nil {
		return err
	}
	if len(args) > 1 && o.task == "" {
		o.task = args[1]
	}
	task, err := chooseTask(alloc, o.task)
	if err != nil {
		return err
	}
	stdout := taskLog{s.client, alloc.ID, task, "stdout"}
	stderr := taskLog{s.client, alloc.ID, task, "stderr"}
	switch {
	case o.stderr && !o.stdout:
		return o.print(s.ctx, stderr, s.w)
	case !o.stderr && (o.stdout || !o.follow):
		return o.print(s.ctx, stdout, s.w)
	}
	var turn sync.Mutex
	both, ctx := errgroup.WithContext(s.ctx)
	both.Go(func() error { return o.print(ctx, stdout, lockedWriter{&turn, s.w}) })
	both.Go(func() error { return o.print(ctx, stderr, lockedWriter{&turn, s.stderr.w}) })
	return both.Wait()
}

// lockedWriter lets two streams share a writer.
type lockedWriter struct {
	turn *sync.Mutex
	w    io.Writer
}

func (l lockedWriter) Write(data []byte) (int, error) {
	l.turn.Lock()
	defer l.turn.Unlock()
	return l.w.Write(data)
}

func (o *logOptions) findAlloc(s *session, name string) (*api.Allocation, error) {
	if !o.byJob {
		return s.findAlloc(name)
	}
	job, err := s.findJob(name)
	if err != nil {
		return nil, err
	}
	allocs, err := fetch[[]*api.AllocationStub](s, api.JobPath(job.ID)+"/allocations", url.Values{"reverse": {"true"}, "task_states": {"false"}})
	if err != nil {
		return nil, err
	}
	allocs = slices.DeleteFunc(allocs, func(alloc *api.AllocationStub) bool { return o.group != "" && alloc.TaskGroup != o.group })
	if len(allocs) == 0 {
		return nil, fmt.Errorf("job %q has no such allocation\nSee its state with: %s", job.ID, s.hint("job status", job.ID))
	}
	running := slices.IndexFunc(allocs, func(alloc *api.AllocationStub) bool { return alloc.ClientStatus == structs.AllocClientRunning })
	return fetch[*api.Allocation](s, "allocation/"+allocs[max(0, running)].ID, nil)
}

func chooseTask(alloc *api.Allocation, name string) (string, error) {
	tasks := sortedKeys(alloc.TaskResources)
	switch {
	case name == "" && len(tasks) == 1:
		return tasks[0], nil
	case name == "":
		return "", fmt.Errorf("allocation %s has several tasks: name one of %s", shortID(alloc.ID), strings.Join(tasks, ", "))
	case !slices.Contains(tasks, name):
		return "", fmt.Errorf("allocation %s has no task %q: name one of %s", shortID(alloc.ID), name, strings.Join(tasks, ", "))
	}
	return name, nil
}

func (o *logOptions) print(ctx context.Context, log taskLog, w io.Writer) error {
	fromEnd := o.bytes
	if o.lines >= 0 {
		last, err := log.lastLines(ctx, o.lines)
		if err != nil {
			return err
		}
		if !o.follow {
			_, err = w.Write(last)
			return err
		}
		fromEnd = len(last)
	}
	return log.copy(ctx, w, fromEnd, o.follow)
}

// taskLog is one of a task's two streams.
type taskLog struct {
	client                api.Client
	allocID, task, stream string
}

// copy writes the log's last fromEnd bytes or, if that is negative, all of it.
func (l taskLog) copy(ctx context.Context, w io.Writer, fromEnd int, follow bool) error {
	query := url.Values{"task": {l.task}, "type": {l.stream}, "follow": flagValue(follow), "origin": {"start"}}
	if fromEnd >= 0 {
		query.Set("origin", "end")
		query.Set("offset", strconv.Itoa(fromEnd))
	}
	body, err := l.client.Stream(ctx, "client/fs/logs/"+l.allocID, query)
	if err != nil {
		return err
	}
	defer body.Close()
	for frames := json.NewDecoder(body); ; {
		var frame api.StreamFrame
		if err := frames.Decode(&frame); errors.Is(err, io.EOF) || ctx.Err() != nil {
			return nil
		} else if err != nil {
			return fmt.Errorf("the log broke off: %w", err)
		}
		if _, err := w.Write(frame.Data); err != nil {
			return err
		}
	}
}

// lastLines reads ever more of the log's end until that holds n whole lines.
func (l taskLog) lastLines(ctx context.Context, n int) ([]byte, error) {
	for size := 16 << 10; ; size *= 4 {
		var end bytes.Buffer
		if err := l.copy(ctx, &end, size, false); err != nil {
			return nil, err
		}
		if lines := slices.Collect(bytes.Lines(end.Bytes())); len(lines) > n || end.Len() < size {
			return bytes.Join(lines[max(0, len(lines)-n):], nil), nil
		}
	}
}
