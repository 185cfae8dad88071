package supervisor

import (
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// The size of a terminal until the caller gives one.
const terminalWidth, terminalHeight = 80, 24

// streams is the two ends of a command's stdin, stdout and stderr. The caller's
// end of a terminal is one file.
type streams struct{ commands, callers []*os.File }

func (s *streams) close() {
	closeFiles(s.commands)
	closeFiles(s.callers)
}

func (s *streams) open(tty bool, user *User) error {
	open := s.openPipes
	if tty {
		open = s.openTerminal
	}
	if err := open(); err != nil || user == nil {
		return err
	}
	for _, end := range s.commands {
		// Only their owner can open them again, as /dev/stdout for one.
		if err := end.Chown(int(user.UID), int(user.GID)); err != nil {
			return err
		}
	}
	return nil
}

func (s *streams) openPipes() error {
	for fd := range 3 {
		callers, commands, err := os.Pipe()
		if err != nil {
			return err
		}
		if fd == unix.Stdin {
			callers, commands = commands, callers
		}
		s.commands, s.callers = append(s.commands, commands), append(s.callers, callers)
	}
	return nil
}

func (s *streams) openTerminal() error {
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		return err
	}
	s.callers = []*os.File{master}
	fd := int(master.Fd())
	number, err := unix.IoctlGetUint32(fd, unix.TIOCGPTN)
	if err == nil {
		err = unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0)
	}
	if err == nil {
		err = unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Col: terminalWidth, Row: terminalHeight})
	}
	if err != nil {
		return fmt.Errorf("set up a terminal: %w", err)
	}
	slave, err := os.OpenFile("/dev/pts/"+strconv.Itoa(int(number)), os.O_RDWR|unix.O_NOCTTY, 0)
	if err == nil {
		s.commands = []*os.File{slave, slave, slave}
	}
	return err
}
