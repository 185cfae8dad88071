package rootfile

import (
	"io/fs"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// openPlain describes name, even if it is a link, and opens it as shownAs if it is
// plain. What it opens is what it has described, however the directory changes.
func openPlain(root *os.Root, name string, flag int, shownAs string) (*os.File, fs.FileInfo, error) {
	pinned, err := root.OpenFile(name, unix.O_PATH, 0)
	if err != nil {
		return nil, nil, err
	}
	defer pinned.Close()
	info, err := pinned.Stat()
	if err != nil || !isPlain(info) {
		return nil, info, err
	}
	// Without O_NONBLOCK, a task's lease on the file would hold up the agent.
	fd, err := unix.Open("/proc/self/fd/"+strconv.Itoa(int(pinned.Fd())), flag|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, nil, &fs.PathError{Op: "open", Path: shownAs, Err: err}
	}
	return os.NewFile(uintptr(fd), shownAs), info, nil
}
