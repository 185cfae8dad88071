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

// commandKind is stored in the log: a number is never changed or reused.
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

var blankCommands = map[commandKind]func() Command{
	kindRegisterJob:       func() Command { return new(RegisterJob) },
	kindStopJob:           func() Command { return new(StopJob) },
	kindScaleJob:          func() Command { return new(ScaleJob) },
	kindEvaluateJob:       func() Command { return new(EvaluateJob) },
	kindRegisterNode:      func() Command { return new(RegisterNode) },
	kindMarkNodesDown:     func() Command { return new(MarkNodesDown) },
	kindSetEligibility:    func() Command { return new(SetEligibility) },
	kindReportAllocs:      func() Command { return new(ReportAllocs) },
	kindStopAlloc:         func() Command { return new(StopAlloc) },
	kindCommitPlans:       func() Command { return new(CommitPlans) },
	kindPutNamespace:      func() Command { return new(PutNamespace) },
	kindDeleteNamespace:   func() Command { return new(DeleteNamespace) },
	kindPutNodePool:       func() Command { return new(PutNodePool) },
	kindDeleteNodePool:    func() Command { return new(DeleteNodePool) },
	kindPurgeNode:         func() Command { return new(PurgeNode) },
	kindCollect:           func() Command { return new(Collect) },
	kindSetCluster:        func() Command { return new(SetCluster) },
	kindMarkRestored:      func() Command { return new(MarkRestored) },
	kindPutPolicy:         func() Command { return new(PutPolicy) },
	kindDeletePolicy:      func() Command { return new(DeletePolicy) },
	kindCreateToken:       func() Command { return new(CreateToken) },
	kindUpdateToken:       func() Command { return new(UpdateToken) },
	kindDeleteToken:       func() Command { return new(DeleteToken) },
	kindPutRootKey:        func() Command { return new(PutRootKey) },
	kindDeleteRootKey:     func() Command { return new(DeleteRootKey) },
	kindPutIPPool:         func() Command { return new(PutIPPool) },
	kindDeleteIPPool:      func() Command { return new(DeleteIPPool) },
	kindEndRest:           func() Command { return new(EndRest) },
	kindSetClusterNetwork: func() Command { return new(SetClusterNetwork) },
}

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
	if _, err := command.UnmarshalMsg(entry[2:]); err != nil {
		return nil, err
	}
	if set, ok := command.(*SetCluster); ok {
		return set, set.Cluster.check()
	}
	return command, nil
}

// Stamp carries what a command may not make up while it is applied.
type Stamp struct {
	Time int64  // Unix nanoseconds
	Seed string // a fresh ID, from which those of new evaluations follow
}
