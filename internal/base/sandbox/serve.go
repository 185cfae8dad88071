package sandbox

import (
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"syscall"
	"time"
)

const (
	childName = "berth-sandbox"

	exitSetUp, exitMemory, exitCPU = 101, 102, 103

	watchPeriod = 10 * time.Millisecond
	// mostKept is the memory with which a child may wait for more work.
	mostKept = 32 << 20
	// mostSaid bounds the text of an error.
	mostSaid = 256 << 10

	// sandboxID is a user and a group that neither distributions nor systemd give out, so no task shares it.
	sandboxID = 65529
	nobody    = 65534
)

// setUp is the first message to a child.
type setUp struct {
	Limits
	AsCaller, HasDir bool
	Mounts           bool // it has a mount namespace of its own
	ResolvConf       string
}

// Serve readies the kind for Run. In a child of this kind it does not return.
// Taking over in init needs no help from main, nor from a test's.
func (k *Kind[In, Out, Question, Answer]) Serve() {
	if len(os.Args) != 2 || os.Args[0] != childName || os.Args[1] != k.Name {
		k.pool.open(k.Children)
		return
	}
	// The main goroutine is tied to its thread during init, which makes each wait slow.
	go k.serve()
	select {}
}

func (k *Kind[In, Out, Question, Answer]) serve() {
	_ = syscall.SetNonblock(1, true) // It is only faster.
	_ = syscall.SetNonblock(2, true) // The parent reads that only at the end, and a crash must not wait for it.
	link := os.NewFile(1, "parent")
	// Reading ahead notices the parent's end in the midst of work.
	ahead, feed := io.Pipe()
	go func() {
		_, _ = io.Copy(feed, link)
		quit()
	}()
	send, receive := gob.NewEncoder(link), gob.NewDecoder(ahead)
	var order setUp
	orQuit(receive.Decode(&order))
	if err := order.confine(); err != nil {
		fmt.Fprint(os.Stderr, err)
		os.Exit(exitSetUp)
	}
	parent := Parent[Question, Answer]{
		Ask: func(question Question) (answer Answer) {
			orQuit(send.Encode(report[Out, Question]{Asks: true, Question: question}))
			orQuit(receive.Decode(&answer))
			return answer
		},
		Mark: func(at string) { orQuit(send.Encode(report[Out, Question]{Mark: at})) },
	}
	for {
		var input In
		orQuit(receive.Decode(&input))
		done := make(chan struct{})
		go order.watch(cpuTime(), done)
		output, err := k.do(input, parent)
		result := report[Out, Question]{Done: true, Output: output, Grown: memoryHeld() > mostKept}
		if err != nil {
			text := err.Error()
			result.Error = text[:min(len(text), mostSaid)]
		}
		orQuit(send.Encode(result))
		close(done)
	}
}

func (k *Kind[In, Out, Question, Answer]) do(input In, parent Parent[Question, Answer]) (output Out, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("it cannot be evaluated: %v", cause)
		}
	}()
	return k.Do(input, parent)
}

// quit ends the child and all that it has started.
func quit() {
	_ = syscall.Kill(0, syscall.SIGKILL)
	os.Exit(1)
}

func orQuit(err error) {
	if err != nil {
		quit()
	}
}

func (s setUp) confine() error {
	debug.SetMemoryLimit(s.Memory * 3 / 4) // so that garbage does not count
	debug.SetMaxStack(int(s.Memory / 4))
	if err := errors.Join(syscall.Setrlimit(syscall.RLIMIT_CORE, &syscall.Rlimit{}), limitMemory(s.Memory)); err != nil || s.AsCaller {
		return err
	}
	id := sandboxID
	if s.Mounts {
		if err := s.mount(); err != nil {
			return err
		}
	} else if s.HasDir {
		id = nobody // ssh needs a user that it can look up
	}
	if os.Geteuid() == 0 {
		if err := s.become(id); err != nil {
			return fmt.Errorf("give up root: %w", err)
		}
	}
	return sealProcess()
}

func (s setUp) become(id int) error {
	if err := syscall.Setgid(id); errors.Is(err, syscall.EINVAL) {
		return nil // This is the root of a user namespace without other users: on the host, an ordinary one.
	} else if err != nil {
		return err
	}
	if s.HasDir {
		if err := os.Chown(".", id, id); err != nil {
			return err
		}
	}
	return errors.Join(syscall.Setgroups(nil), syscall.Setuid(id))
}

// watch ends the child at a limit. On Linux the kernel also refuses memory that is taken faster than this looks.
func (l Limits) watch(cpuBefore time.Duration, done <-chan struct{}) {
	for tick := time.Tick(watchPeriod); ; {
		select {
		case <-done:
			return
		case <-tick:
		}
		if memoryHeld() > l.Memory {
			os.Exit(exitMemory)
		}
		if l.CPU > 0 && cpuTime()-cpuBefore > l.CPU*slowdown {
			os.Exit(exitCPU)
		}
	}
}

func memoryHeld() int64 {
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(samples)
	return int64(samples[0].Value.Uint64() - samples[1].Value.Uint64())
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // It fails only for bad arguments.
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
