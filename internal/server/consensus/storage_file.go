package consensus

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/go-msgpack/v2/codec"
	"github.com/hashicorp/raft"
	"go.etcd.io/bbolt"
)

// Where the file has the entries, and Raft its term and its last vote.
const (
	entriesBucket  = "logs"
	settingsBucket = "conf"
	termKey        = "CurrentTerm"
	voteTermKey    = "LastVoteTerm"
	votedForKey    = "LastVoteCand"
)

// errNoSetting has the text by which Raft tells a setting that was never made from a failure.
var errNoSetting = errors.New("not found")

// boltFile is raft.db, byte for byte in the format of raft-boltdb, which the first release uses. That
// library makes a codec for each entry, and four times an entry's size in garbage as it encodes one.
type boltFile struct{ db *bbolt.DB }

// logOptions has the free list rebuilt on opening; the log itself is always synced.
func logOptions() *bbolt.Options {
	return &bbolt.Options{Timeout: time.Second, NoFreelistSync: true, FreelistType: bbolt.FreelistMapType}
}

func openLog(path string) (*boltFile, error) {
	db, err := bbolt.Open(path, 0o600, logOptions())
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	err = db.Update(func(tx *bbolt.Tx) error {
		_, errEntries := tx.CreateBucketIfNotExists([]byte(entriesBucket))
		_, errSettings := tx.CreateBucketIfNotExists([]byte(settingsBucket))
		return errors.Join(errEntries, errSettings)
	})
	if err != nil {
		return nil, errors.Join(fmt.Errorf("open %s: %w", path, err), db.Close())
	}
	return &boltFile{db}, nil
}

func (f *boltFile) Close() error { return f.db.Close() }

func (f *boltFile) view(bucket string, read func(*bbolt.Bucket) error) error {
	return f.db.View(func(tx *bbolt.Tx) error { return read(tx.Bucket([]byte(bucket))) })
}

func (f *boltFile) update(bucket string, write func(*bbolt.Bucket) error) error {
	return f.db.Update(func(tx *bbolt.Tx) error { return write(tx.Bucket([]byte(bucket))) })
}

func (f *boltFile) FirstIndex() (uint64, error) { return f.indexAt((*bbolt.Cursor).First) }

func (f *boltFile) LastIndex() (uint64, error) { return f.indexAt((*bbolt.Cursor).Last) }

// indexAt returns 0 for an empty log.
func (f *boltFile) indexAt(end func(*bbolt.Cursor) (key, value []byte)) (index uint64, err error) {
	err = f.view(entriesBucket, func(entries *bbolt.Bucket) error {
		if key, _ := end(entries.Cursor()); key != nil {
			index = binary.BigEndian.Uint64(key)
		}
		return nil
	})
	return index, err
}

func (f *boltFile) GetLog(index uint64, entry *raft.Log) error {
	return f.view(entriesBucket, func(entries *bbolt.Bucket) error {
		stored := entries.Get(encodeNumber(index))
		if stored == nil {
			return raft.ErrLogNotFound
		}
		return decodeEntry(stored, entry)
	})
}

func (f *boltFile) StoreLogs(added []*raft.Log) error {
	return f.update(entriesBucket, func(entries *bbolt.Bucket) error {
		entries.FillPercent = 1 // nothing is ever put between two entries
		for _, entry := range added {
			stored, err := encodeEntry(entry)
			if err != nil {
				return err
			}
			if err := entries.Put(encodeNumber(entry.Index), stored); err != nil {
				return err
			}
		}
		return nil
	})
}

func (f *boltFile) DeleteRange(first, last uint64) error {
	return f.update(entriesBucket, func(entries *bbolt.Bucket) error {
		var keys [][]byte // a cursor may skip a key after a deletion
		cursor := entries.Cursor()
		for key, _ := cursor.Seek(encodeNumber(first)); key != nil && binary.BigEndian.Uint64(key) <= last; key, _ = cursor.Next() {
			keys = append(keys, key)
		}
		for _, key := range keys {
			if err := entries.Delete(key); err != nil {
				return err
			}
		}
		return nil
	})
}

func (f *boltFile) Get(key []byte) (value []byte, err error) {
	err = f.view(settingsBucket, func(settings *bbolt.Bucket) error {
		stored := settings.Get(key)
		if stored == nil {
			return errNoSetting
		}
		if len(stored) > 0 { // Raft tells a cleared vote by its being nil
			value = bytes.Clone(stored)
		}
		return nil
	})
	return value, err
}

func (f *boltFile) Set(key, value []byte) error {
	return f.update(settingsBucket, func(settings *bbolt.Bucket) error { return settings.Put(key, value) })
}

func (f *boltFile) GetUint64(key []byte) (uint64, error) {
	value, err := f.Get(key)
	if err != nil {
		return 0, err
	}
	return binary.BigEndian.Uint64(value), nil
}

func (f *boltFile) SetUint64(key []byte, value uint64) error { return f.Set(key, encodeNumber(value)) }

func encodeNumber(number uint64) []byte { return binary.BigEndian.AppendUint64(nil, number) }

// These are shared, since each works out by reflection what an entry is made of.
var (
	entryWriting = newWritingHandle()
	entryReading = &codec.MsgpackHandle{}
)

func newWritingHandle() *codec.MsgpackHandle {
	handle := &codec.MsgpackHandle{}
	handle.TimeNotBuiltin = true
	return handle
}

func encodeEntry(entry *raft.Log) ([]byte, error) {
	stored := make([]byte, 0, len(entry.Data)+len(entry.Extensions)+entryOverhead)
	err := codec.NewEncoderBytes(&stored, entryWriting).Encode(entry)
	return stored, err
}

// decodeEntry leaves an entry that shares no bytes with stored.
func decodeEntry(stored []byte, entry *raft.Log) error {
	*entry = raft.Log{} // the codec would write over the old Data
	return codec.NewDecoderBytes(stored, entryReading).Decode(entry)
}
