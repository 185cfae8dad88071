package supervisor

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/signal"
	"runtime/debug"
	"sync"
	"syscall"
	"time"

	"github.com/berth-scheduler/berth/internal/base/durable"
)

// firstContact is how long a new supervisor waits for the agent that started it.
const firstContact = 10 * time.Second

// Taking over in init needs no help from main, so it works in any program that
// embeds the client.
func init() {
	dir := os.Getenv(dirVariable)
	if dir == "" {
		return
	}
	err := supervise(dir)
	switch {
	case errors.Is(err, durable.ErrLocked):
		fmt.Print(startedLocked)
	case err != nil:
		log.Fatal(err)
	}
	os.Exit(0)
}

func supervise(dir string) error {
	// Catching these, unlike ignoring them, gives tasks the default handling
	// even if the agent was started with them ignored.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	// Each run has a thread waiting for it.
	debug.SetMaxThreads(1 << 20)
	_ = os.WriteFile("/proc/self/comm", []byte("berth-super"), 0)

	lock, err := durable.Lock(dir)
	if err != nil {
		return err
	}
	defer durable.Unlock(lock)
	s := &server{contacted: make(chan struct{})}
	s.runs, err = openTable(dir, &s.users)
	if err != nil {
		return err
	}
	os.Remove(socketPath(lock))
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: socketPath(lock)})
	if err != nil {
		return err
	}
	defer listener.Close()
	if err := announce(); err != nil {
		return err
	}
	go s.accept(listener)
	select {
	case <-s.contacted:
	case <-time.After(firstContact):
	}
	s.users.waitForNone()
	return nil
}

// announce tells the agent, which may be gone, that the socket is ready. The
// descriptor is replaced rather than closed so that no other file becomes stdout.
func announce() error {
	fmt.Print(startedReady)
	return syscall.Dup3(syscall.Stderr, syscall.Stdout, 0)
}

// users counts the connections and runs that keep the supervisor alive.
type users struct {
	mu    sync.Mutex
	count int
	none  *sync.Cond
}

func (u *users) add(n int) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.count += n
	if u.count == 0 && u.none != nil {
		u.none.Signal()
	}
}

// waitForNone returns with the lock held for good, so that nothing begins while
// the process exits. A caller that is cut off asks the next supervisor.
func (u *users) waitForNone() {
	u.mu.Lock()
	u.none = sync.NewCond(&u.mu)
	for u.count > 0 {
		u.none.Wait()
	}
}

type server struct {
	runs      *table
	users     users
	contacted chan struct{}
}

func (s *server) accept(listener *net.UnixListener) {
	contact := sync.OnceFunc(func() { close(s.contacted) })
	for {
		conn, err := listener.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			// Most likely out of descriptors, which passes.
			time.Sleep(100 * time.Millisecond)
			continue
		}
		s.users.add(1)
		contact()
		go func() {
			defer s.users.add(-1)
			defer conn.Close()
			s.serve(conn)
		}()
	}
}

func (s *server) serve(conn *net.UnixConn) {
	var req request
	if json.NewDecoder(conn).Decode(&req) != nil {
		return
	}
	gone := make(chan struct{})
	go func() {
		_, _ = io.Copy(io.Discard, conn)
		close(gone)
	}()
	reply, err := s.handle(req, conn, gone)
	if err != nil {
		reply.Error = err.Error()
		reply.Errno, _ = errors.AsType[syscall.Errno](err)
	}
	// A caller that misses the answer asks again.
	_ = json.NewEncoder(conn).Encode(reply)
}

func (s *server) handle(req request, conn *net.UnixConn, gone <-chan struct{}) (reply answer, err error) {
	switch {
	case req.Version > protocolVersion:
		err = fmt.Errorf("the running task supervisor speaks protocol %d, and this request needs %d: "+
			"stop the node's tasks and restart the agent", protocolVersion, req.Version)
	case req.Op == opHold:
		<-gone
	case !validRunID(req.RunID):
		err = fmt.Errorf("%q is not a run's ID", req.RunID)
	case req.Op == opStart && req.Spec != nil:
		reply.StartedAt, err = s.runs.start(req.RunID, req.Spec)
	case req.Op == opWait:
		reply.Exit = s.runs.wait(req.RunID, gone)
	case req.Op == opStop:
		s.runs.stop(req.RunID, req.Signal, req.Timeout)
	case req.Op == opSignal:
		reply.Dropped = s.runs.signal(req.RunID, req.Signal, req.Spare)
	case req.Op == opForget:
		err = s.runs.forget(req.RunID)
	case req.Op == opExec && len(req.Args) > 0:
		reply.Exit, err = s.runs.exec(req, conn, gone)
	default:
		err = fmt.Errorf("the task supervisor does not understand the request %q", req.Op)
	}
	return reply, err
}
