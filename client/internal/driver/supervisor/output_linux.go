package supervisor

import (
	"errors"
	"log"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-scheduler/berth/client/internal/alloc/logfile"
)

const copyBuffer = 16 << 10

// output carries a process's stdout and stderr to their logs.
type output struct {
	root    *os.Root
	ends    []*os.File // what the process writes to
	pipes   []*os.File
	copying sync.WaitGroup
}

func openOutput(spec *Spec) (*output, error) {
	o := &output{}
	if spec.Logs == nil {
		null, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
		o.ends = []*os.File{null, null}
		return o, err
	}
	var err error
	o.root, err = os.OpenRoot(spec.Logs.AllocDir)
	if err != nil {
		return nil, err
	}
	for _, stream := range []string{"stdout", "stderr"} {
		if err := o.open(spec, stream); err != nil {
			o.closeEnds()
			o.drain()
			return nil, err
		}
	}
	return o, nil
}

func (o *output) open(spec *Spec, stream string) error {
	series := logfile.Series{Root: o.root, Task: spec.Logs.Task, Stream: stream}
	writer, err := logfile.NewWriter(series, spec.Logs.MaxFiles, spec.Logs.MaxFileBytes)
	if err != nil {
		return err
	}
	pipe, end, err := os.Pipe()
	if err != nil {
		writer.Close()
		return err
	}
	o.pipes, o.ends = append(o.pipes, pipe), append(o.ends, end)
	o.copying.Go(func() { copyToLog(pipe, writer) })
	if spec.User != nil {
		// Only the pipe's owner can open it again as /dev/stdout.
		return end.Chown(int(spec.User.UID), int(spec.User.GID))
	}
	return nil
}

// copyToLog drops what cannot be written, since the task would otherwise block.
func copyToLog(pipe *os.File, writer *logfile.Writer) {
	defer pipe.Close()
	defer writer.Close()
	buffer := make([]byte, copyBuffer)
	failing := false
	move := func() (int, error) {
		n, err := pipe.Read(buffer)
		if n > 0 {
			_, err := writer.Write(buffer[:n])
			if err != nil && !failing {
				log.Printf("dropping a task's output: %v", err)
			}
			failing = err != nil
		}
		return n, err
	}
	var err error
	for err == nil {
		_, err = move()
	}
	if !errors.Is(err, os.ErrDeadlineExceeded) || pipe.SetReadDeadline(time.Time{}) != nil {
		return
	}
	for left := buffered(pipe); left > 0; {
		n, err := move()
		if err != nil {
			return
		}
		left -= n
	}
}

// buffered returns how many bytes can be read from a pipe without waiting.
func buffered(pipe *os.File) (n int) {
	if raw, err := pipe.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { n, _ = unix.IoctlGetInt(int(fd), unix.TIOCINQ) })
	}
	return n
}

func (o *output) closeEnds() {
	for _, end := range o.ends {
		end.Close()
	}
}

// drain logs what has been written so far. It does not wait for the pipes to
// close, because a task can hand them to a process that is not its own.
func (o *output) drain() {
	for _, pipe := range o.pipes {
		_ = pipe.SetReadDeadline(time.Now())
	}
	o.copying.Wait()
	if o.root != nil {
		o.root.Close()
	}
}
