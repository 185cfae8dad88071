package e2e

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"regexp"
	"strings"
	"syscall"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"github.com/shoenig/test/must"
	"go.etcd.io/bbolt"
)

const diskSize = "size=64g" // a tmpfs takes only what is written

// mountDisk gives the agent's data a file system of its own.
func (a *agent) mountDisk() {
	here := localhost(a.t)
	must.NoError(a.t, os.Mkdir(a.path("data"), 0o755))
	here.succeed("mount", "-t", "tmpfs", "-o", "mode=0755,"+diskSize, "disk", a.path("data"))
	a.t.Cleanup(func() { here.succeed("umount", "--lazy", a.path("data")) })
}

// fillDisk leaves no room on what mountDisk made, until free.
func (a *agent) fillDisk() (free func()) {
	const room = 4 << 20
	here, ballast := localhost(a.t), a.path("data", "ballast")
	var disk syscall.Statfs_t
	must.NoError(a.t, syscall.Statfs(a.path("data"), &disk))
	here.succeed("mount", "-o", fmt.Sprint("remount,size=", (disk.Blocks-disk.Bfree)*uint64(disk.Bsize)+room), a.path("data"))
	must.ErrorIs(a.t, os.WriteFile(ballast, make([]byte, 8*room), 0o600), syscall.ENOSPC)
	return func() {
		here.succeed("mount", "-o", "remount,"+diskSize, a.path("data"))
		must.NoError(a.t, os.Remove(ballast))
	}
}

// putLarge writes a variable of nearly the largest size.
func (a *agent) putLarge(timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(a.t.Context(), timeout)
	defer cancel()
	large := &api.Variable{Path: "large", Items: api.VariableItems{"v": strings.Repeat("x", 60<<10)}}
	_, _, err := a.api.Variables().Create(large, new(api.WriteOptions).WithContext(ctx))
	return err
}

// cannotStore matches a failure to append to the log or, on a server that is far behind, to take the leader's snapshot.
var cannotStore = regexp.MustCompile(`(raft\.db|failed to (create snapshot to install|copy snapshot): error=.*): no space left`)

// exhaustLog writes until a server on a full disk has used up the free pages inside its log.
func (c *cluster) exhaustLog(server *agent) {
	c.t.Helper()
	seen := len(server.process.output())
	eventually(c.t, func() error {
		for range 5 {
			if server.putLarge(2*time.Second) != nil {
				break
			}
		}
		if logged := server.process.output()[seen:]; !cannotStore.MatchString(logged) {
			return fmt.Errorf("the server still stores:\n%s", logged)
		}
		return nil
	})
}

// logDamage changes a log file, given its last command and the page that records its last commit.
type logDamage func(file, lastCommand []byte, commitPage int) []byte

var logDamages = []logDamage{
	func(file, command []byte, _ int) []byte { // a bit of the last command is flipped
		changed := bytes.Clone(command)
		changed[len(changed)/2] ^= 4
		return bytes.ReplaceAll(file, command, changed)
	},
	func(file, command []byte, _ int) []byte { // the file ends inside it
		return file[:bytes.Index(file, command)+len(command)/2]
	},
	func(file, _ []byte, commitPage int) []byte { // the commit reads as zeros, which leaves a sound but shorter log
		clear(file[commitPage*os.Getpagesize():][:512])
		return file
	},
}

// damageLog harms the tail of a stopped server's log.
func (a *agent) damageLog(damage logDamage) {
	path, readOnly := a.path("data", "server", "raft.db"), &bbolt.Options{ReadOnly: true}
	logs, err := raftboltdb.New(raftboltdb.Options{Path: path, BoltOptions: readOnly})
	must.NoError(a.t, err)
	defer logs.Close()
	index, err := logs.LastIndex()
	must.NoError(a.t, err)
	last := raft.Log{Type: raft.LogNoop}
	for ; last.Type != raft.LogCommand; index-- {
		must.NoError(a.t, logs.GetLog(index, &last))
	}
	db, err := bbolt.Open(path, 0, readOnly)
	must.NoError(a.t, err)
	defer db.Close()
	var commitPage int
	must.NoError(a.t, db.View(func(tx *bbolt.Tx) error {
		commitPage = tx.ID() % 2
		return nil
	}))
	file, err := os.ReadFile(path)
	must.NoError(a.t, err)
	must.NoError(a.t, os.WriteFile(path, damage(file, last.Data, commitPage), 0o600))
}
