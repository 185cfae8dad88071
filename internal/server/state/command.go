package state

import (
	"errors"
	"fmt"

	"github.com/tinylib/msgp/msgp"
)

// FormatVersion is the version of log entries and snapshots. Fields are stored
// by name, so adding one needs no new version; changing a meaning does.
const FormatVersion = 1

// ErrNewerFormat is returned for data that only a later Berth can read.
var ErrNewerFormat = errors.New("it was written by a newer version of Berth: upgrade this server")

// Command is a change to the state.
type Command interface {
	msgp.Marshaler
	msgp.Unmarshaler
	msgp.Sizer
	kind() commandKind
	apply(*tx) error
}

// commandKind is stored in the log: a number is never changed or reused. Each
// part but the core declares its own.
type commandKind byte

const (
	kindRegisterJob       commandKind = 1
	kindStopJob           commandKind = 2
	kindScaleJob          commandKind = 3
	kindEvaluateJob       commandKind = 4
	kindRegisterNode      commandKind = 5
	kindMarkNodesDown     commandKind = 6
	kindSetEligibility    commandKind = 7
	kindReportAllocs      commandKind = 8
	kindStopAlloc         commandKind = 9
	kindCommitPlans       commandKind = 10
	kindPutNamespace      commandKind = 11
	kindDeleteNamespace   commandKind = 12
	kindPutNodePool       commandKind = 13
	kindDeleteNodePool    commandKind = 14
	kindPurgeNode         commandKind = 15
	kindCollect           commandKind = 16
	kindSetCluster        commandKind = 17
	kindMarkRestored      commandKind = 18
	kindPutPolicy         commandKind = 19
	kindDeletePolicy      commandKind = 20
	kindCreateToken       commandKind = 21
	kindUpdateToken       commandKind = 22
	kindDeleteToken       commandKind = 23
	kindPutRootKey        commandKind = 24
	kindDeleteRootKey     commandKind = 25
	kindPutIPPool         commandKind = 26
	kindDeleteIPPool      commandKind = 27
	kindEndRest           commandKind = 28
	kindSetClusterNetwork commandKind = 29
)

// blankCommands makes an empty command of each kind.
var blankCommands = func() map[commandKind]func() Command {
	byKind := map[commandKind]func() Command{}
	for _, f := range parts {
		for _, makeBlank := range f.commands {
			kind := makeBlank().kind()
			if byKind[kind] != nil {
				panic(fmt.Sprintf("two commands are of kind %d", kind))
			}
			byKind[kind] = makeBlank
		}
	}
	return byKind
}()

// Encode returns a command as a log entry: format version, kind, fields.
func Encode(command Command) ([]byte, error) {
	return command.MarshalMsg(append(make([]byte, 0, 2+command.Msgsize()), FormatVersion, byte(command.kind())))
}

// CheckKind reports whether this version knows an entry's format and kind.
func CheckKind(entry []byte) error {
	if len(entry) < 2 {
		return errors.New("the entry is too short")
	}
	if entry[0] > FormatVersion || blankCommands[commandKind(entry[1])] == nil {
		return fmt.Errorf("the entry has format %d and kind %d: %w", entry[0], entry[1], ErrNewerFormat)
	}
	return nil
}

// Decode undoes Encode.
func Decode(entry []byte) (Command, error) {
	if err := CheckKind(entry); err != nil {
		return nil, err
	}
	command := blankCommands[commandKind(entry[1])]()
	if err := checkLengths(entry[2:]); err != nil {
		return nil, err
	}
	if _, err := command.UnmarshalMsg(entry[2:]); err != nil {
		return nil, err
	}
	if set, ok := command.(*SetCluster); ok {
		return set, set.Cluster.check()
	}
	return command, nil
}

// checkLengths precedes a generated decoder, which allocates whatever length a header claims.
func checkLengths(encoded []byte) error {
	_, err := msgp.Skip(encoded)
	return err
}

// Stamp carries what a command may not make up while it is applied.
type Stamp struct {
	Time int64  // Unix nanoseconds
	Seed string // a fresh ID, from which those of new evaluations follow
}
