package consensus

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"hash/fnv"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"time"

	"github.com/hashicorp/raft"
	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

// errLogUnavailable marks a failure that says nothing of the file's content.
var errLogUnavailable = errors.New("cannot open it")

// checkLog reads the whole log without writing to it. A snapshot has the entries up to covered.
func checkLog(path string, covered uint64, machine Machine) error {
	if info, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() == 0 {
		return nil
	}
	return viewLog(path, func(tx *bbolt.Tx) error {
		if err := checkPages(tx); err != nil || tx.ID() <= 1 { // nothing was committed yet
			return err
		}
		term := storedTerm(tx)
		// A follower that lags is sent covered entries too.
		return scanLog(tx, 0, covered, func(entry *raft.Log) error {
			if entry.Term > term {
				return fmt.Errorf("it has term %d, and the server only %d", entry.Term, term)
			}
			return checkFormat(entry, machine)
		})
	})
}

func viewLog(path string, read func(*bbolt.Tx) error) (err error) {
	// bbolt trusts its pages, and panics or faults on bad ones.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()
	db, err := bbolt.Open(path, 0, &bbolt.Options{Timeout: time.Second, ReadOnly: true})
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, bolterrors.ErrTimeout) {
		return fmt.Errorf("%w: %w", errLogUnavailable, err)
	}
	if err != nil {
		return err
	}
	defer db.Close()
	return db.View(read)
}

// checkPages finds what bbolt passes over. Its first two pages record the last two
// commits, and if one is damaged it silently goes by the other, which may lack an
// entry or a vote that was acknowledged. A crash cannot tear a record: it is within a sector.
func checkPages(tx *bbolt.Tx) error {
	const pageHeader, fields, checksum = 16, 56, 8
	file, err := os.Open(tx.DB().Path())
	if err != nil {
		return err
	}
	defer file.Close()
	for page := range 2 {
		record, sum := make([]byte, fields+checksum), fnv.New64a()
		if _, err := file.ReadAt(record, int64(page*tx.DB().Info().PageSize+pageHeader)); err != nil {
			return err
		}
		sum.Write(record[:fields])
		if sum.Sum64() != binary.NativeEndian.Uint64(record[fields:]) {
			return errors.New("the record of one of its last two commits is unreadable")
		}
	}
	info, err := file.Stat()
	if err == nil && info.Size() < tx.Size() {
		err = fmt.Errorf("it ends after %d of %d bytes", info.Size(), tx.Size())
	}
	return err
}

func storedTerm(tx *bbolt.Tx) uint64 {
	if term := tx.Bucket([]byte(settingsBucket)).Get([]byte(termKey)); term != nil {
		return binary.BigEndian.Uint64(term)
	}
	return 0
}

// scanLog visits the entries from an index on, until one is not sound.
func scanLog(tx *bbolt.Tx, from, covered uint64, visit func(*raft.Log) error) error {
	cursor := tx.Bucket([]byte(entriesBucket)).Cursor()
	previous := &raft.Log{}
	for key, value := cursor.Seek(encodeNumber(from)); key != nil; key, value = cursor.Next() {
		index, entry := binary.BigEndian.Uint64(key), &raft.Log{}
		err := decodeEntry(value, entry)
		next := max(previous.Index, covered) + 1 // a snapshot from elsewhere leaves a gap below itself
		switch {
		case err != nil:
		case index > next:
			return fmt.Errorf("it lacks entry %d, which no snapshot covers", next)
		case entry.Index != index, index <= previous.Index, previous.Index > covered && entry.Term < previous.Term:
			err = errors.New("it is out of order")
		default:
			err = checkEntry(entry)
			if err == nil {
				err = visit(entry)
			}
		}
		if err != nil {
			return fmt.Errorf("entry %d: %w", index, err)
		}
		previous = entry
	}
	return nil
}

func checkEntry(entry *raft.Log) error {
	switch entry.Type {
	case raft.LogCommand:
		_, err := stripChecksum(entry.Data)
		return err
	case raft.LogConfiguration:
		if len(raft.DecodeConfiguration(entry.Data).Servers) > 0 {
			return nil
		}
	case raft.LogNoop, raft.LogBarrier:
		if len(entry.Data) == 0 {
			return nil
		}
	}
	return errors.New("its content does not fit its type")
}

// newerFormatError is about an entry that is sound, but that this version cannot read.
type newerFormatError struct{ error }

func (e newerFormatError) Unwrap() error { return e.error }

func isNewerFormat(err error) bool { return errors.As(err, new(newerFormatError)) }

// checkFormat takes an entry that has passed checkEntry.
func checkFormat(entry *raft.Log, machine Machine) error {
	if entry.Type != raft.LogCommand {
		return nil
	}
	if err := machine.Check(entry.Data[:len(entry.Data)-crc32.Size]); err != nil {
		return newerFormatError{err}
	}
	return nil
}

// ReadLog returns the entries in a stopped server's directory, from the first up to any that is missing or damaged.
func ReadLog(dir string) (entries []Entry, err error) {
	err = viewLog(filepath.Join(dir, logName), func(tx *bbolt.Tx) error {
		return scanLog(tx, 0, 0, func(entry *raft.Log) error {
			if entry.Type == raft.LogCommand {
				entries = append(entries, Entry{entry.Index, entry.Term, entry.Data[:len(entry.Data)-crc32.Size]})
			}
			return nil
		})
	})
	return entries, err
}

// bbolt has no checksums for data, so each command ends with its own.
var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func addChecksum(entry []byte) []byte {
	return binary.BigEndian.AppendUint32(entry, crc32.Checksum(entry, castagnoli))
}

func stripChecksum(stored []byte) ([]byte, error) {
	end := len(stored) - crc32.Size
	if end <= 0 || crc32.Checksum(stored[:end], castagnoli) != binary.BigEndian.Uint32(stored[end:]) {
		return nil, errors.New("its checksum does not match")
	}
	return stored[:end], nil
}
