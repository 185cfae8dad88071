package state

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/tinylib/msgp/msgp"

	"github.com/berth-scheduler/berth/internal/resource/ledger"
	"github.com/berth-scheduler/berth/internal/server/state/table"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// A snapshot is snapshotMagic, the format version, and then frames of a kind, a
// length and one row. Marks come last, so a snapshot that was cut short is noticed.
const (
	snapshotMagic = "berth-state\n"
	maxRowSize    = 256 << 20
	bufferSize    = 64 << 10
)

// frameKind is stored: a number is never changed or reused. Each table declares its own.
type frameKind byte

// The frames that are not simply a table's rows.
const (
	frameMarks  frameKind = 1
	frameJob    frameKind = 5
	frameOldJob frameKind = 6 // a version that only allocations still refer to
	frameAlloc  frameKind = 7
)

func tableOfFrame(kind frameKind) anyTable {
	i, found := slices.BinarySearchFunc(allTables, kind, func(t anyTable, kind frameKind) int { return cmp.Compare(t.info().frame, kind) })
	if !found || kind == 0 {
		return nil
	}
	return allTables[i]
}

type versionKey struct {
	job   JobKey
	index uint64
}

func versionOf(job *structs.Job) versionKey {
	return versionKey{JobKey{job.Namespace, job.ID}, job.JobModifyIndex}
}

// Save streams the state to w.
func (s *Snapshot) Save(w io.Writer) error {
	out := &frameWriter{w: bufio.NewWriterSize(w, bufferSize)}
	_, out.err = out.w.Write(append([]byte(snapshotMagic), FormatVersion))
	txn := s.txn
	for _, rows := range allTables {
		// Jobs and allocations refer to each other, and follow.
		if frame := rows.info().frame; frame != 0 && frame != frameJob && frame != frameAlloc {
			rows.save(out, txn)
		}
	}

	var written Set[versionKey]
	for record := range jobs.Scan(txn, byID, nil) {
		out.write(frameJob, record)
		for _, version := range record.Versions {
			written.Add(versionOf(version.Job))
		}
	}
	for alloc := range allocs.Scan(txn, byJob, nil) {
		if _, ok := written[versionOf(alloc.Job)]; !ok {
			out.write(frameOldJob, alloc.Job)
			written.Add(versionOf(alloc.Job))
		}
		out.write(frameAlloc, alloc)
	}
	out.write(frameMarks, &s.marks)
	if out.err != nil {
		return out.err
	}
	return out.w.Flush()
}

func (t *Table[T]) save(out *frameWriter, txn *table.Txn) {
	for row := range t.Scan(txn, byID, nil) {
		out.write(t.frame, any(row).(storedRow))
	}
}

// frameWriter keeps its first error and then does nothing.
type frameWriter struct {
	w      *bufio.Writer
	buffer []byte
	err    error
}

func (f *frameWriter) write(kind frameKind, row msgp.Marshaler) {
	if f.err != nil {
		return
	}
	f.buffer, f.err = row.MarshalMsg(append(f.buffer[:0], byte(kind), 0, 0, 0, 0))
	if len(f.buffer) > maxRowSize { // the log must not be dropped for a snapshot that cannot be read
		f.err = fmt.Errorf("a row of %d bytes is too large to save", len(f.buffer))
	}
	if f.err == nil {
		binary.BigEndian.PutUint32(f.buffer[1:], uint32(len(f.buffer)-5))
		_, f.err = f.w.Write(f.buffer)
	}
}

// Restore replaces the state with what Save wrote. On error nothing changes.
func (s *Store) Restore(r io.Reader) error {
	load := loader{txn: new(table.Txn).Begin(), versions: map[versionKey]*structs.Job{}, allocs: newAllocDecoder()}
	if err := load.readAll(bufio.NewReaderSize(r, bufferSize)); err != nil {
		return fmt.Errorf("cannot read the snapshot: %w", err)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	s.publish(&Snapshot{txn: load.txn.Commit(), marks: load.marks}, &Changes{Reset: true})
	s.journal.reset(&load.marks)
	for topic := range s.signals {
		s.notify(topic)
	}
	return nil
}

type loader struct {
	txn      *table.Txn
	marks    Marks
	versions map[versionKey]*structs.Job
	allocs   *allocDecoder
}

func (l *loader) readAll(r io.Reader) (err error) {
	// Indexes trust their rows, and panic at one that decodes but lacks a field.
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("it is damaged: a row is incomplete (%v)", cause)
		}
	}()
	err = l.readFrames(r)
	decoded, damage := l.allocs.finish()
	err = cmp.Or(damage, err)
	if err == nil {
		err = l.storeAllocs(decoded)
	}
	if err == nil {
		l.recount()
	}
	return err
}

func (l *loader) readFrames(r io.Reader) error {
	header := make([]byte, len(snapshotMagic)+1)
	if _, err := io.ReadFull(r, header); err != nil || string(header[:len(snapshotMagic)]) != snapshotMagic {
		return errors.New("it is not a snapshot of Berth's")
	}
	if version := header[len(snapshotMagic)]; version > FormatVersion {
		return fmt.Errorf("it has format %d: %w", version, ErrNewerFormat)
	}
	var row []byte
	for kind := frameKind(0); kind != frameMarks; {
		if _, err := io.ReadFull(r, header[:5]); err != nil {
			return fmt.Errorf("it is cut short: %w", err)
		}
		kind = frameKind(header[0])
		size := int(binary.BigEndian.Uint32(header[1:]))
		if size > maxRowSize {
			return fmt.Errorf("it is damaged: a row is said to have %d bytes", size)
		}
		row = slices.Grow(row[:0], size)[:size]
		if _, err := io.ReadFull(r, row); err != nil {
			return fmt.Errorf("it is cut short: %w", err)
		}
		if kind == frameAlloc {
			l.allocs.add(row)
			continue
		}
		if err := checkLengths(row); err != nil {
			return fmt.Errorf("it is damaged: %w", err)
		}
		if err := l.load(kind, row); err != nil {
			return err
		}
	}
	return nil
}

func (l *loader) load(kind frameKind, row []byte) error {
	switch kind {
	case frameMarks:
		if _, err := l.marks.UnmarshalMsg(row); err != nil {
			return err
		}
		return l.marks.Cluster.check()
	case frameJob:
		return jobs.loadWith(l.txn, row, func(record *JobRecord) error {
			for _, version := range record.Versions {
				l.versions[versionOf(version.Job)] = version.Job
			}
			return nil
		})
	case frameOldJob:
		job := new(structs.Job)
		_, err := job.UnmarshalMsg(row)
		l.versions[versionOf(job)] = job
		return err
	}
	if rows := tableOfFrame(kind); rows != nil {
		return rows.load(l.txn, row)
	}
	return fmt.Errorf("it has rows of kind %d: %w", kind, ErrNewerFormat)
}

func (t *Table[T]) load(txn *table.Txn, encoded []byte) error { return t.loadWith(txn, encoded, nil) }

func (t *Table[T]) loadWith(txn *table.Txn, encoded []byte, prepare func(*T) error) error {
	row := new(T)
	_, err := any(row).(storedRow).UnmarshalMsg(encoded)
	if err == nil && prepare != nil {
		err = prepare(row)
	}
	if err != nil {
		return fmt.Errorf("a row of %s is damaged: %w", t.name, err)
	}
	t.Insert(txn, row)
	return nil
}

// storeAllocs points each allocation at its version of its job, and fills their table.
func (l *loader) storeAllocs(list []*structs.Allocation) error {
	awaited := awaitedChanges{}
	for _, alloc := range list {
		alloc.Job = l.versions[versionKey{AllocJob(alloc), alloc.JobModifyIndex}]
		if alloc.Job == nil {
			return fmt.Errorf("it is damaged: allocation %s has no job", alloc.ID)
		}
		awaited.count(nil, alloc)
		for _, row := range attachmentsOf(alloc) {
			attachments.Insert(l.txn, &row)
		}
	}
	awaited.store(l.txn)
	recountWorkloads(l.txn, list)
	if err := allocs.Load(l.txn, list); err != nil {
		return fmt.Errorf("it is damaged: %w", err)
	}
	return nil
}

func (l *loader) recount() {
	recountBlocks(l.txn, l.marks.Network)
	joinCohorts(l.txn, allocs.Scan(l.txn, byJob, nil))
	for mark := range serviceMarks.Scan(l.txn, byID, nil) {
		mark.summary = new(serviceSummary)
	}
	for record := range nodes.Scan(l.txn, byID, nil) {
		id := record.Node.ID
		accounts.Insert(l.txn, &accountRow{
			nodeID:      id,
			account:     ledger.Count(slices.Collect(holders(l.txn, id))),
			allocsIndex: l.marks.Allocs, assignIndex: l.marks.Allocs,
		})
	}
}
