package command

import (
	"io"
	"net/url"
	"sync"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
)

type logOptions struct {
	allocChoice
	tailOptions
	stdout, stderr bool
	task           string
}

func newAllocLogsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "logs ALLOC [TASK]",
		Short: "Print what a task has written",
		Long:  "Print what a task has written: its stdout or, with -f, both its stdout and its stderr.",
		Example: `berth alloc logs 5e3a81c2
			berth alloc logs -f -tail -n 20 -job web`,
		Args:              takes(1, 2),
		ValidArgsFunction: completesAllocOrJob,
	}
	var o logOptions
	flags := cmd.Flags()
	flags.BoolVar(&o.stdout, "stdout", false, "Print the task's stdout")
	flags.BoolVar(&o.stderr, "stderr", false, "Print the task's stderr")
	flags.StringVar(&o.task, "task", "", "The task's `name`, if the allocation has several")
	o.allocChoice.addFlags(cmd)
	o.tailOptions.addFlags(cmd)
	addVerboseFlag(cmd)
	return connected(cmd, o.run)
}

func (o *logOptions) run(s *session, args []string) error {
	if err := o.settle(s.cmd); err != nil {
		return err
	}
	alloc, err := o.find(s, args[0])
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
	stdout := remoteText{s.client, "client/fs/logs/" + alloc.ID, url.Values{"task": {task}, "type": {"stdout"}}}
	stderr := remoteText{s.client, stdout.route, url.Values{"task": {task}, "type": {"stderr"}}}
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
