package alloc

import (
	"io"
	"net/url"
	"sync"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/berth-scheduler/berth/command/internal/cli"
)

type logOptions struct {
	Choice
	tailOptions
	stdout, stderr bool
	task           string
}

func LogsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "logs ALLOC [TASK]",
		Short: "Print what a task has written",
		Long:  "Print what a task has written: its stdout or, with -f, both its stdout and its stderr.",
		Example: `berth alloc logs 5e3a81c2
			berth alloc logs -f -tail -n 20 -job web`,
		Args:              cli.Takes(1, 2),
		ValidArgsFunction: completesAllocOrJob,
	}
	var o logOptions
	flags := cmd.Flags()
	flags.BoolVar(&o.stdout, "stdout", false, "Print the task's stdout")
	flags.BoolVar(&o.stderr, "stderr", false, "Print the task's stderr")
	flags.StringVar(&o.task, "task", "", "The task's `name`, if the allocation has several")
	o.Choice.addFlags(cmd)
	o.tailOptions.addFlags(cmd)
	cli.AddVerboseFlag(cmd)
	return cli.Connected(cmd, o.run)
}

func (o *logOptions) run(s *cli.Session, args []string) error {
	if err := o.settle(s.Cmd); err != nil {
		return err
	}
	alloc, err := o.Find(s, args[0])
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
	stdout := remoteText{s.Client, "client/fs/logs/" + alloc.ID, url.Values{"task": {task}, "type": {"stdout"}}}
	stderr := remoteText{s.Client, stdout.route, url.Values{"task": {task}, "type": {"stderr"}}}
	switch {
	case o.stderr && !o.stdout:
		return o.print(s.Ctx, stderr, s.Out)
	case !o.stderr && (o.stdout || !o.follow):
		return o.print(s.Ctx, stdout, s.Out)
	}
	var mu sync.Mutex
	both, ctx := errgroup.WithContext(s.Ctx)
	both.Go(func() error { return o.print(ctx, stdout, lockedWriter{&mu, s.Out}) })
	both.Go(func() error { return o.print(ctx, stderr, lockedWriter{&mu, s.Stderr.Out}) })
	return both.Wait()
}

// lockedWriter lets two streams share a writer.
type lockedWriter struct {
	mu *sync.Mutex
	w  io.Writer
}

func (l lockedWriter) Write(data []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.w.Write(data)
}
