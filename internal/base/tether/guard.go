package tether

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"os/signal"
	"strconv"
	"syscall"
	"time"
)

const (
	guardName = "berth-guard"
	// killPeriod spaces out the kills that catch processes which were being forked.
	killPeriod = 20 * time.Millisecond
)

// Taking over in init needs no help from main. It also runs on the main thread, whose end is the command's.
func init() {
	if len(os.Args) < 3 || os.Args[0] != guardName {
		return
	}
	fd, err := strconv.Atoi(os.Args[1])
	if err != nil {
		return
	}
	syscall.CloseOnExec(fd)
	// Catching these, unlike ignoring them, leaves the command their default handling.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	link := os.NewFile(uintptr(fd), "caller")
	g := &guard{link: link, orders: receive[order](link), ended: make(chan int), childless: make(chan struct{})}
	g.run(os.Args[2:])
	os.Exit(0)
}

// guard is the parent of the command, and on Linux of its orphans too.
type guard struct {
	link      *os.File
	orders    <-chan order
	settings  order
	pid       int
	ended     chan int // the command's exit code
	childless chan struct{}
}

func (g *guard) run(line []string) {
	var ok bool
	g.settings, ok = <-g.orders
	if !ok {
		return
	}
	if err := g.start(line); err != nil {
		g.tell(notice{Error: err.Error()})
		return
	}
	g.tell(notice{PID: g.pid})
	go g.reap()

	lease := time.NewTimer(g.settings.Lease)
	for {
		select {
		case code := <-g.ended:
			g.tell(notice{Ended: true, ExitCode: code})
		case <-lease.C:
			g.stop(true)
			return
		case o, ok := <-g.orders:
			switch {
			case o.Leave:
				return
			case o.Stop || !ok:
				g.stop(false)
				return
			}
			lease.Reset(o.Lease)
		}
	}
}

// tell fails only if the caller is gone, which the orders show.
func (g *guard) tell(n notice) { _ = json.NewEncoder(g.link).Encode(n) }

func (g *guard) start(line []string) error {
	command := exec.Command(line[0], line[1:]...)
	command.Stdin, command.Stdout, command.Stderr = os.Stdin, os.Stdout, os.Stderr
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: !g.settings.Foreground}
	if err := holdDescendants(command.SysProcAttr); err != nil {
		return err
	}
	if err := command.Start(); err != nil {
		return err
	}
	g.pid = command.Process.Pid
	// What kills or suspends the caller's whole group must spare the guard. A child can always do this.
	_ = syscall.Setpgid(0, 0)
	return nil
}

func (g *guard) reap() {
	defer close(g.childless)
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, 0, nil)
		switch {
		case errors.Is(err, syscall.EINTR):
		case err != nil:
			return
		case pid != g.pid:
		case status.Signaled():
			g.ended <- 128 + int(status.Signal())
		default:
			g.ended <- status.ExitStatus()
		}
	}
}

// stop returns once nothing of the command is left.
func (g *guard) stop(lapsed bool) {
	g.signalAll(syscall.SIGTERM)
	for kill := time.After(g.settings.Grace); ; {
		select {
		case code := <-g.ended:
			g.tell(notice{Ended: true, ExitCode: code, Lapsed: lapsed})
		case <-kill:
			g.signalAll(syscall.SIGKILL)
			kill = time.After(killPeriod)
		case <-g.childless:
			g.signalAll(syscall.SIGKILL) // for orphans, where the guard does not inherit them
			return
		}
	}
}
