package state

import (
	"bytes"
	"encoding/binary"
	"io"
	"testing"

	"github.com/shoenig/test/must"
	"github.com/tinylib/msgp/msgp"

	"github.com/berth-scheduler/berth/internal/base/uuid"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func smallJob() *structs.Job {
	job := &structs.Job{ID: "web", TaskGroups: []*structs.TaskGroup{{Name: "g", Tasks: []*structs.Task{{Name: "t"}}}}}
	job.Canonicalize()
	return job
}

func FuzzLogEntry(f *testing.F) {
	add := func(command Command) {
		entry, err := Encode(command)
		must.NoError(f, err)
		f.Add(entry)
	}
	for _, kind := range commandTypes {
		add(kind.blank())
	}
	add(&RegisterJob{Job: smallJob()})
	f.Fuzz(func(t *testing.T, entry []byte) {
		if command, err := Decode(entry); err == nil {
			_, err = Encode(command)
			must.NoError(t, err)
		}
	})
}

// FuzzSnapshot puts one row into a snapshot, so that mutations are not lost on the frames' lengths.
func FuzzSnapshot(f *testing.F) {
	store := New()
	for i, command := range []Command{
		&RegisterNode{Node: &structs.Node{ID: uuid.New(), NodePool: structs.DefaultNodePool}, SecretHash: []byte("s")},
		&RegisterJob{Stamp: Stamp{Seed: uuid.New()}, Job: smallJob()},
	} {
		must.NoError(f, store.Apply(Entry{Index: uint64(i + 2), Term: 1, Command: command})[0].Err)
	}
	var saved bytes.Buffer
	must.NoError(f, store.Snapshot().Save(&saved))
	header, frames := saved.Next(len(snapshotMagic)+1), saved.Bytes()
	for rest := frames; len(rest) > 0; {
		end := 5 + binary.BigEndian.Uint32(rest[1:])
		f.Add(rest[0], rest[5:end])
		rest = rest[end:]
	}
	for kind := range byte(40) {
		f.Add(kind, msgp.AppendMapHeader(nil, 0))
	}
	f.Fuzz(func(t *testing.T, kind byte, row []byte) {
		frame := binary.BigEndian.AppendUint32([]byte{kind}, uint32(len(row)))
		restored := New()
		if restored.Restore(bytes.NewReader(bytes.Join([][]byte{header, frame, row, frames}, nil))) == nil {
			must.NoError(t, restored.Snapshot().Save(io.Discard))
		}
	})
}

func TestLengthsThatOutrunTheDataAreRefused(t *testing.T) {
	huge := msgp.AppendArrayHeader(msgp.AppendString(msgp.AppendMapHeader(nil, 1), "Plans"), 1<<32-1)
	_, err := Decode(append([]byte{FormatVersion, byte(kindOf(&CommitPlans{}))}, huge...))
	must.Error(t, err)
}
