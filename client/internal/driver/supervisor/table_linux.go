package supervisor

import (
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/berth-scheduler/berth/client/internal/driver"
	"github.com/berth-scheduler/berth/client/internal/driver/cgroup"
	"github.com/berth-scheduler/berth/internal/base/boot"
	"github.com/berth-scheduler/berth/internal/base/durable"
	"github.com/berth-scheduler/berth/internal/base/uuid"
)

// table holds the runs that the agent has not yet forgotten.
type table struct {
	dir       string
	records   durable.Dir[record]
	users     *users
	bootID    string
	lister    lister
	adopting  sync.Once
	resolving sync.Once

	mu   sync.Mutex
	runs map[string]*run
}

type run struct {
	id    string
	ended chan struct{}

	mu       sync.Mutex
	record   record
	process  *process // nil unless this supervisor started it
	spec     *Spec    // set while that process lives
	startErr error    // why it could not start
	deadline *time.Timer
	// killedFor is the signal that SIGKILL has stood in for, if any.
	killedFor syscall.Signal
	// resolvConf is the run's own, if it has one, and open as long as spec is set.
	resolvConf *os.File

	forgotten bool
}

func validRunID(id string) bool { return uuid.Valid(id) }

// openTable loads the records, and ends the runs whose supervisor died: their
// output has nowhere to go, and nobody can learn their exit status.
func openTable(dir string, users *users) (*table, error) {
	bootID, err := boot.ID()
	if err != nil {
		return nil, err
	}
	saved, err := records(dir).LoadAll()
	if err != nil {
		return nil, err
	}
	t := &table{dir: dir, records: records(dir), users: users, bootID: bootID, runs: map[string]*run{}}
	for id, record := range saved {
		r := &run{id: id, record: *record, ended: make(chan struct{})}
		t.runs[id] = r
		if record.Exit != nil {
			close(r.ended)
			continue
		}
		users.add(1)
		go func() {
			defer users.add(-1)
			if record.Family.BootID == t.bootID {
				t.lister.killAll(record.Family)
			}
			if record.Runtime != "" {
				t.container(id, record.Runtime).remove()
			}
			r.mu.Lock()
			defer r.mu.Unlock()
			t.finish(r, driver.Exit{Lost: true})
		}()
	}
	return t, nil
}

// acquire returns the run, locked, and whether it is new.
func (t *table) acquire(id string) (*run, bool) {
	t.mu.Lock()
	r, known := t.runs[id]
	if known {
		t.mu.Unlock()
		r.mu.Lock()
		return r, false
	}
	defer t.mu.Unlock()
	r = &run{id: id, ended: make(chan struct{})}
	r.mu.Lock()
	t.runs[id] = r
	return r, true
}

func (t *table) lookup(id string) *run {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.runs[id]
}

func (t *table) start(id string, spec *Spec) (time.Time, error) {
	r, isNew := t.acquire(id)
	defer r.mu.Unlock()
	if isNew {
		r.startErr = t.launch(r, spec)
		if r.startErr != nil {
			r.record.StartedAt = time.Time{}
			t.finish(r, driver.Exit{Lost: true})
		}
	}
	return r.record.StartedAt, r.startErr
}

func (t *table) launch(r *run, spec *Spec) (err error) {
	r.record = record{Family: family{BootID: t.bootID, Mark: newMark()}, StartedAt: time.Now()}
	if c := spec.Container; c != nil {
		r.record.Runtime, r.record.Cgroup = c.Runtime, c.Config.Linux.CgroupsPath
	}
	if err := t.records.Save(r.id, &r.record); err != nil {
		return fmt.Errorf("save the task's record: %w", err)
	}
	output, err := openOutput(spec)
	if err != nil {
		return fmt.Errorf("open the task's logs: %w", err)
	}
	streams := append([]*os.File{os.Stdin}, output.ends...)
	if spec.Container != nil {
		r.process, err = t.startContainer(r.id, spec.Container, r.record.Family, streams)
	} else {
		r.process, err = startProcess(spec, r.record.Family.Mark, streams, false)
	}
	output.closeEnds()
	if err != nil {
		output.drain()
		return err
	}
	r.record.Family.Leader, r.spec = r.process.id, spec
	t.holdResolvConf(r, spec.ResolvConf)
	_ = t.save(r) // the mark finds its processes too
	t.users.add(1)
	go t.watch(r, r.record, output)
	return nil
}

func (t *table) watch(r *run, started record, output *output) {
	defer t.users.add(-1)
	r.process.awaitExit()
	r.mu.Lock()
	stopped, killedFor := r.deadline != nil, r.killedFor
	r.spec = nil
	_ = r.resolvConf.Close() // It may be nil.
	r.mu.Unlock()

	t.lister.killAll(started.Family)
	exit := r.process.reap()
	exit.Stopped = stopped
	if killedFor != 0 && exit.Signal == int(syscall.SIGKILL) {
		exit.Code, exit.Signal = 128+int(killedFor), int(killedFor)
	}
	if started.Runtime != "" {
		exit.OOMKilled = exit.Code != 0 && !stopped && cgroup.Host().OOMKills(started.Cgroup) > 0
		t.container(r.id, started.Runtime).remove()
	}
	output.drain()

	r.mu.Lock()
	defer r.mu.Unlock()
	t.finish(r, exit)
}

// finish needs r locked.
func (t *table) finish(r *run, exit driver.Exit) {
	if r.deadline != nil {
		r.deadline.Stop()
	}
	exit.At = time.Now()
	r.record.Exit = &exit
	if t.save(r) != nil {
		t.users.add(1)
		go t.saveLater(r)
	}
	close(r.ended)
}

// saveLater keeps the supervisor alive while an exit status is only in its memory.
// The next would report the run as lost, and a finished task would run again.
func (t *table) saveLater(r *run) {
	defer t.users.add(-1)
	for settled := false; !settled; {
		time.Sleep(time.Second)
		r.mu.Lock()
		settled = r.forgotten
		if !settled {
			err := t.records.Save(r.id, &r.record)
			settled = err == nil || errors.Is(err, fs.ErrNotExist) // as when the agent's directory is gone
		}
		r.mu.Unlock()
	}
}

// save only logs a failure, since a full disk must not keep tasks from being stopped.
func (t *table) save(r *run) error {
	err := t.records.Save(r.id, &r.record)
	if err != nil {
		log.Printf("cannot save the record of run %s: %v", r.id, err)
	}
	return err
}

// wait returns nil if the caller goes first.
func (t *table) wait(id string, gone <-chan struct{}) *driver.Exit {
	r := t.lookup(id)
	if r == nil {
		return &driver.Exit{At: time.Now(), Lost: true}
	}
	select {
	case <-r.ended:
		return r.record.Exit
	case <-gone:
		return nil
	}
}

func (t *table) stop(id string, signal syscall.Signal, timeout time.Duration) {
	r, isNew := t.acquire(id)
	defer r.mu.Unlock()
	if isNew {
		// A request to start it may still be on its way.
		t.finish(r, driver.Exit{Lost: true, Stopped: true})
	}
	if r.process == nil || r.record.Exit != nil || r.deadline != nil {
		return
	}
	if r.spec != nil && r.process.deliver(signal, false) {
		r.killedFor = signal
	}
	family := r.record.Family
	r.deadline = time.AfterFunc(timeout, func() { t.lister.killAll(family) })
}

// signal reports whether the kernel drops the signal.
func (t *table) signal(id string, signal syscall.Signal, spare bool) (dropped bool) {
	r := t.lookup(id)
	if r == nil {
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	dropped = r.spec != nil && r.process.deliver(signal, spare)
	if dropped && !spare {
		r.killedFor = signal
	}
	return dropped
}

func (t *table) forget(id string) error {
	r := t.lookup(id)
	if r == nil {
		return nil
	}
	select {
	case <-r.ended:
	default:
		return fmt.Errorf("run %s has not ended", id)
	}
	r.mu.Lock()
	err := t.records.Remove(id)
	r.forgotten = err == nil
	r.mu.Unlock()
	if err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.runs, id)
	return nil
}
