package supervisor

import (
	"net"
	"os"
	"syscall"
)

// sendFiles passes descriptors with a line end, which a reader of JSON skips.
func sendFiles(conn *net.UnixConn, files []*os.File) error {
	var descriptors []int
	for _, file := range files {
		descriptors = append(descriptors, int(file.Fd()))
	}
	_, _, err := conn.WriteMsgUnix([]byte("\n"), syscall.UnixRights(descriptors...), nil)
	return err
}

// receiveFiles reads one byte, and up to three descriptors that come with it.
func receiveFiles(conn *net.UnixConn) (first []byte, files []*os.File, err error) {
	first, control := make([]byte, 1), make([]byte, syscall.CmsgSpace(3*4))
	n, controlSize, _, _, err := conn.ReadMsgUnix(first, control)
	if err != nil {
		return nil, nil, err
	}
	messages, _ := syscall.ParseSocketControlMessage(control[:controlSize])
	for _, message := range messages {
		descriptors, _ := syscall.ParseUnixRights(&message)
		for _, descriptor := range descriptors {
			// Close then interrupts a Read or a Write.
			_ = syscall.SetNonblock(descriptor, true)
			files = append(files, os.NewFile(uintptr(descriptor), "stream"))
		}
	}
	return first[:n], files, nil
}

func closeFiles(files []*os.File) {
	for _, file := range files {
		file.Close()
	}
}
