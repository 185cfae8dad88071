package rpc

import (
	"io"
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"
)

func TestWritesThatWaitAreSentTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		conn := coalesce(near)
		for _, frame := range []string{"a", "b", "c", "d"} {
			_, err := io.WriteString(conn, frame)
			must.NoError(t, err)
			synctest.Wait()
		}
		go conn.Close()
		for _, want := range []string{"a", "bcd"} {
			got := make([]byte, 10)
			n, err := far.Read(got)
			must.NoError(t, err)
			must.Eq(t, want, string(got[:n]))
		}
		_, err := far.Read(make([]byte, 1))
		must.ErrorIs(t, err, io.EOF)
	})
}

func TestAPeerThatDoesNotReadIsCutOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		conn := coalesce(near)
		must.NoError(t, conn.SetWriteDeadline(time.Now().Add(time.Second)))
		taken := 0
		for {
			n, err := conn.Write(make([]byte, 1024))
			taken += n
			if err != nil {
				must.ErrorIs(t, err, os.ErrDeadlineExceeded)
				break
			}
		}
		must.LessEq(t, 2*maxUnsent, taken)
		synctest.Wait()
		_, err := far.Read(make([]byte, 1))
		must.ErrorIs(t, err, io.EOF)
	})
}

func TestCloseDoesNotWaitForADeafPeer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, _ := net.Pipe()
		conn, start := coalesce(near), time.Now()
		_, err := io.WriteString(conn, "a")
		must.NoError(t, err)
		must.NoError(t, conn.Close())
		must.Eq(t, closeLinger, time.Since(start))
	})
}
