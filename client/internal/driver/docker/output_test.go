package docker

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"pgregory.net/rapid"

	"github.com/berth-scheduler/berth/client/internal/alloc/allocdir"
)

type message struct {
	stream int
	at     time.Time
	text   string
}

// Whenever the last checkpoint was, and wherever a write was cut short, a replay completes the files.
func TestReplayAddsExactlyWhatIsMissing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var log []message
		var whole [2]string
		clocks := [2]time.Time{time.Unix(1, 0), time.Unix(1, 0)}
		for range rapid.IntRange(1, 20).Draw(t, "messages") {
			stream := rapid.IntRange(0, 1).Draw(t, "stream")
			clocks[stream] = clocks[stream].Add(time.Duration(rapid.IntRange(0, 2).Draw(t, "pause")))
			log = append(log, message{stream, clocks[stream], rapid.StringMatching("[a-z]{1,4}").Draw(t, "text")})
			whole[stream] += log[len(log)-1].text
		}
		var files [2]string
		var saved [2]checkpoint
		for agentsLeft := rapid.IntRange(0, 4).Draw(t, "crashes"); agentsLeft >= 0; agentsLeft-- {
			r := newReplay([2]cursor{saved[0].cursor, saved[1].cursor}, [2]int64{int64(len(files[0])) - saved[0].Written, int64(len(files[1])) - saved[1].Written})
			for _, m := range log {
				text := r.fresh(m.stream, m.at, []byte(m.text))
				if agentsLeft > 0 && rapid.IntRange(0, 9).Draw(t, "crash") == 0 {
					files[m.stream] += string(text[:rapid.IntRange(0, len(text)).Draw(t, "written")])
					break
				}
				files[m.stream] += string(text)
				if len(text) > 0 && rapid.Bool().Draw(t, "checkpoint") {
					for i := range saved {
						copied, extra := r.reached(i)
						saved[i] = checkpoint{copied, int64(len(files[i])) - extra}
					}
				}
			}
		}
		must.Eq(t, whole, files)
	})
}

func TestReplayKeepsAllThatFollowsAGap(t *testing.T) {
	r := newReplay([2]cursor{{time.Unix(5, 0), 3}}, [2]int64{100})
	must.Eq(t, "after", string(r.fresh(0, time.Unix(9, 0), []byte("after"))))
}

func TestReplayTellsARepeatFromAClockSetBack(t *testing.T) {
	r, now := newReplay([2]cursor{}, [2]int64{}), time.Now()
	var got strings.Builder
	for _, m := range []struct {
		age  time.Duration
		text string
	}{{3 * time.Second, "a"}, {time.Second, "b"}, {3 * time.Second, "a"}, {time.Second, "b"}, {-time.Hour, "c"}, {0, "d"}} {
		got.Write(r.fresh(0, now.Add(-m.age), []byte(m.text)))
	}
	must.Eq(t, "abcd", got.String())
}

// Files end at lines, so they differ in size, and the oldest are deleted.
func TestWrittenCountsEveryByteThroughRotation(t *testing.T) {
	dir := allocdir.Dir(t.TempDir())
	must.NoError(t, dir.Build(nil))
	root, err := os.OpenRoot(string(dir))
	must.NoError(t, err)
	defer root.Close()
	o := &output{Task: "t", MaxFiles: 1, MaxFileBytes: 100}
	// An older agent has filled four files, and saved no origin.
	must.NoError(t, root.WriteFile(o.series(root, 0).Path(4), []byte("old\n"), 0o644))
	want := int64(404)
	writer, err := o.writer(root, 0, func() { _, o.Origins[0] = o.written(root, 0) })
	must.NoError(t, err)
	defer writer.Close()
	for length := range 150 {
		n, err := writer.Write([]byte(strings.Repeat("x", length) + "\n"))
		must.NoError(t, err)
		want += int64(n)
		got, _ := o.written(root, 0)
		must.Eq(t, want, got)
	}
}
