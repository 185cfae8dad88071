package access

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/internal/api"
	apiclient "github.com/berth-scheduler/berth/internal/api/client"
	"github.com/berth-scheduler/berth/internal/base/tether"
)

const lockRetryPause = time.Second

var errLockLost = errors.New("the lock was lost, so the command was stopped")

func newVarLockCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "lock PATH [@SPEC] COMMAND...",
		Short: "Run a command while holding a variable's lock",
		Long: `Wait for a variable's lock, run a command while renewing it, and release it. Flags go before PATH.
If the lock is lost, or berth is killed, the command and its descendants get SIGTERM, and SIGKILL after half of -delay.
The exit code is the command's.`,
		Example: `berth var lock locks/migration ./migrate.sh
			berth var lock -early-return -shell=false locks/report report -daily`,
		Args:              cli.Takes(2, -1),
		ValidArgsFunction: cli.CompletesFiles,
		Annotations:       map[string]string{cli.TakesCommand: ""},
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	ttl := flags.Duration("ttl", 15*time.Second, "The `duration` within which the lock must be renewed")
	delay := flags.Duration("delay", 15*time.Second, "The `duration` for which a lock that was not renewed stays closed")
	backoff := flags.Duration("backoff", 5*time.Second, "The `duration` between attempts to get the lock")
	early := flags.Bool("early-return", false, "Do nothing, and exit with 0, if another holds the lock")
	shell := flags.Bool("shell", true, "Run the command with $SHELL, or /bin/sh")
	cli.AddVerboseFlag(cmd)
	return cli.Connected(cmd, func(s *cli.Session, args []string) error {
		named := 1
		if strings.HasPrefix(args[1], "@") {
			named = 2
		}
		line := args[named:]
		if len(line) == 0 || *ttl <= 0 || *delay <= 0 || *backoff <= 0 {
			return cli.UsageError(cmd, "give a command after the variable, and durations above 0")
		}
		variable, err := readVariableArguments(cmd, args[:named])
		if err != nil {
			return err
		}
		if *shell {
			line = []string{cmp.Or(os.Getenv("SHELL"), "/bin/sh"), "-c", strings.Join(line, " ")}
		}
		s.Client.Namespace = cmp.Or(s.Flag("namespace"), variable.Namespace, s.Client.Namespace)
		var stop context.CancelFunc
		s.Ctx, stop = signal.NotifyContext(s.Ctx, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
		defer stop()

		lease := &lease{Session: s, path: variable.Path, ttl: *ttl, delay: *delay}
		for {
			switch err := lease.acquire(variable.Items); {
			case err == nil:
				return lease.run(line)
			case !apiclient.HasStatus(err, http.StatusConflict):
				return err
			case *early:
				s.Stderr.Linef("Another holds the lock on %q, so the command was not run", variable.Path)
				return nil
			case s.Verbose:
				s.Stderr.Linef("Waiting for the lock on %q", variable.Path)
			}
			select {
			case <-s.Ctx.Done():
				return errors.New("interrupted while waiting for the lock")
			case <-time.After(*backoff):
			}
		}
	})
}

// lease is a hold on a variable's lock.
type lease struct {
	*cli.Session
	path       string
	ttl, delay time.Duration
	id         string
	// renewed is when the last request that succeeded was sent. The servers count from later.
	renewed time.Time
}

func (l *lease) ask(ctx context.Context, operation string, items map[string]string) error {
	sent, request := time.Now(), api.Variable{Items: items}
	request.Lock = &api.VariableLock{ID: l.id, TTL: l.ttl.String(), LockDelay: l.delay.String()}
	ctx, cancel := context.WithTimeout(ctx, l.ttl)
	defer cancel()
	var answer api.Variable
	err := l.Client.Put(ctx, api.VariablePath(l.path), url.Values{operation: {"true"}}, request, &answer)
	if err == nil && answer.Lock != nil {
		l.id, l.renewed = answer.Lock.ID, sent
	}
	return err
}

func (l *lease) acquire(items map[string]string) error { return l.ask(l.Ctx, "lock-acquire", items) }

// keep renews the lock until ctx ends, or says why it cannot. It sends each new time at which the lock would lapse.
func (l *lease) keep(ctx context.Context, renewals chan<- time.Time) error {
	for pause := l.ttl / 3; ; {
		lapse := l.renewed.Add(l.ttl)
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(min(pause, time.Until(lapse))):
		}
		// An agent that hangs must leave time for another attempt.
		attempt, cancel := context.WithTimeout(ctx, min(l.ttl/3, time.Until(lapse)))
		err := l.ask(attempt, "lock-renew", nil)
		cancel()
		switch {
		case err == nil:
			pause = l.ttl / 3
			select {
			case renewals <- l.renewed.Add(l.ttl):
			case <-ctx.Done():
			}
		case apiclient.HasStatus(err, http.StatusConflict), apiclient.HasStatus(err, http.StatusNotFound):
			return errLockLost
		case !time.Now().Before(lapse):
			return fmt.Errorf("%w: %w", errLockLost, err)
		default:
			pause = lockRetryPause
		}
	}
}

// run holds the lock until the command has ended, also while that is being interrupted.
func (l *lease) run(line []string) error {
	wanted, end := context.WithCancel(l.Ctx)
	defer end()
	holding, letGo := context.WithCancel(context.WithoutCancel(l.Ctx))
	renewals := make(chan time.Time)
	command := tether.Command{
		Line: line, Stdin: l.Cmd.InOrStdin(), Stdout: l.Cmd.OutOrStdout(), Stderr: l.Cmd.ErrOrStderr(),
		Foreground: cli.IsTerminal(l.Cmd.InOrStdin()), Grace: l.delay / 2, Until: l.renewed.Add(l.ttl), Renewals: renewals,
	}
	lost := make(chan error, 1)
	go func() {
		lost <- l.keep(holding, renewals)
		end()
	}()
	code, failure := command.Run(wanted)
	letGo()
	if err := <-lost; err != nil {
		return err
	}
	if errors.Is(failure, tether.ErrLapsed) {
		return fmt.Errorf("%w: %w", errLockLost, failure)
	}
	if err := l.ask(context.WithoutCancel(l.Ctx), "lock-release", nil); err != nil {
		l.Warn(fmt.Sprintf("the lock was not released, and will lapse by itself: %v", err))
	}
	if failure != nil || code == 0 {
		return failure
	}
	return cli.ExitCode(code)
}
