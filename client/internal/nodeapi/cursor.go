package nodeapi

import (
	"errors"
	"io/fs"
	"slices"

	"github.com/berth-scheduler/berth/client/internal/alloc/logfile"
	"github.com/berth-scheduler/berth/client/internal/alloc/runner"
	"github.com/berth-scheduler/berth/internal/base/errkind"
)

const maxFrameData = 64 << 10

// cursor is a position in a task's rotated log, which need not exist yet.
type cursor struct {
	alloc        runner.Status
	task, stream string

	tree    *tree
	series  logfile.Series
	current entry // not open before the first file
	index   int
	tail
}

func (c *cursor) close() {
	c.current.close()
	if c.tree != nil {
		c.tree.root.Close()
	}
}

func (c *cursor) indexes() (indexes []int, err error) {
	if c.tree == nil {
		c.tree, err = openTree(c.alloc)
	}
	if err == nil {
		c.series = logfile.Series{Root: c.tree.root, Task: c.task, Stream: c.stream}
		indexes, err = c.series.Indexes()
		err = pathError(logfile.Dir, err)
	}
	if errors.Is(err, fs.ErrNotExist) || errkind.KindOf(err) == errkind.NotFound {
		return nil, nil
	}
	return indexes, err
}

// enter moves to the start of a file, and reports false if rotation has removed it.
func (c *cursor) enter(index int) (bool, error) {
	next, err := c.tree.open(c.series.Path(index))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	if !next.Mode().IsRegular() {
		next.close()
		return false, nil
	}
	c.current.close()
	c.current, c.index = next, index
	c.tail = tail{file: next.file, name: c.series.Path(index), buffer: c.buffer}
	return true, nil
}

// seek counts offset over all the files that are kept, and reports whether there are any.
func (c *cursor) seek(offset int64, fromEnd bool) (bool, error) {
	indexes, err := c.indexes()
	if err != nil {
		return false, err
	}
	if fromEnd {
		slices.Reverse(indexes)
	}
	for _, index := range indexes {
		entered, err := c.enter(index)
		if err != nil {
			return false, err
		}
		if !entered {
			continue
		}
		size := c.current.Size()
		c.offset = min(offset, size)
		if fromEnd {
			c.offset = size - c.offset
		}
		offset -= size
		if offset <= 0 {
			break
		}
	}
	return c.current.file != nil, nil
}

// drain sends what the log holds now. It leaves later files for the next call,
// so that it returns however fast the task writes.
func (c *cursor) drain(send func(frame) error) error {
	// A file is complete once its successor is listed, so list first.
	indexes, err := c.indexes()
	if err != nil {
		return err
	}
	if err := c.drainFile(send); err != nil {
		return err
	}
	for _, index := range indexes {
		if c.current.file != nil && index <= c.index {
			continue
		}
		if _, err := c.enter(index); err != nil {
			return err
		}
		if err := c.drainFile(send); err != nil {
			return err
		}
	}
	return nil
}

func (c *cursor) drainFile(send func(frame) error) error {
	if c.current.file == nil {
		return nil
	}
	return c.tail.drain(send)
}
