package state

import (
	"errors"
	"fmt"
	"hash/crc32"
	"reflect"
	"sync"

	"github.com/tinylib/msgp/msgp"

	"github.com/berth-scheduler/berth/internal/feature"
)

// FormatVersion is the version of log entries and snapshots. Fields are stored
// by name, so adding one needs no new version; changing a meaning does.
const FormatVersion = 1

// ErrNewerFormat is returned for data that only a later Berth can read.
var ErrNewerFormat = errors.New("it was written by a newer version of Berth: upgrade this server")

// Command is a change to the state.
type Command interface {
	storedRow
	apply(*tx) error
}

// commandKind is stored in the log: a number is never changed or reused.
type commandKind byte

// commandType describes one kind of command.
type commandType struct {
	name  string
	level int
	blank func() Command
}

// ownCommands has the commands with a type of their own, and the feature level of each.
// The numbers 11 to 14, 19, 20, 26 and 27, and maybe later ones, are in the tables' commandRules.
var ownCommands = map[commandKind]commandType{
	1:   command[RegisterJob](feature.First),
	2:   command[StopJob](feature.First),
	3:   command[ScaleJob](feature.First),
	4:   command[EvaluateJob](feature.First),
	5:   command[RegisterNode](feature.First),
	6:   command[MarkNodesDown](feature.First),
	7:   command[SetEligibility](feature.First),
	8:   command[ReportAllocs](feature.First),
	9:   command[StopAlloc](feature.First),
	10:  command[CommitPlans](feature.First),
	15:  command[PurgeNode](feature.First),
	16:  command[Collect](feature.First),
	17:  command[SetCluster](feature.First),
	18:  command[MarkRestored](feature.First),
	21:  command[CreateToken](feature.First),
	22:  command[UpdateToken](feature.First),
	23:  command[DeleteToken](feature.First),
	24:  command[PutRootKey](feature.First),
	25:  command[DeleteRootKey](feature.First),
	28:  command[EndCooling](feature.First),
	29:  command[SetClusterNetwork](feature.First),
	30:  command[UpdateENI](feature.First),
	31:  command[UpdateVolumeClaim](feature.First),
	32:  command[RefuseAttachment](feature.First),
	33:  command[VacateNode](feature.First),
	34:  command[LiftCeilings](feature.First),
	35:  command[ReportHealth](feature.First),
	36:  command[PromoteDeployment](feature.First),
	37:  command[PauseDeployment](feature.First),
	38:  command[FailDeployment](feature.First),
	39:  command[RevertJob](feature.First),
	40:  command[MarkStable](feature.First),
	41:  command[DrainNode](feature.First),
	42:  command[AdvanceDrain](feature.First),
	43:  command[SetPreemption](feature.First),
	44:  command[ReportAllocsBatch](feature.ReportBatches),
	45:  command[ReportHealthBatch](feature.ReportBatches),
	50:  command[ReportServices](feature.First),
	51:  command[DeleteService](feature.First),
	55:  command[PutVariable](feature.First),
	56:  command[DeleteVariable](feature.First),
	57:  command[ResealVariables](feature.First),
	58:  command[AddSealingKey](feature.First),
	59:  command[CondemnKeys](feature.First),
	60:  command[DropSealingKey](feature.First),
	61:  command[LaunchJob](feature.First),
	62:  command[ForceLaunch](feature.First),
	63:  command[DispatchJob](feature.First),
	64:  command[ReleaseLock](feature.First),
	65:  command[PutVolume](feature.First),
	66:  command[RemoveVolume](feature.First),
	67:  command[MarkVolumeDeleting](feature.First),
	68:  command[BeginVolumeCall](feature.First),
	69:  command[EndVolumeCall](feature.First),
	75:  command[ManageNode](feature.First),
	76:  command[SetCloudCapacity](feature.First),
	77:  command[PutSubnet](feature.First),
	85:  command[DrainSelf](feature.SelfDrain),
	86:  command[ReopenNode](feature.SelfDrain),
	95:  command[SetJobLimits](feature.JobAdmission),
	117: command[ResealVolumes](feature.SealedVolumes),
	120: command[SetVirtualRanges](feature.Directory),
	130: command[ReportTunnel](feature.Encryption),
	131: command[RotateTunnelKeys](feature.Encryption),
	132: command[RetireTunnels](feature.Encryption),
	142: command[PutNetworkPolicies](feature.NetworkPolicies),
}

func command[T any, P interface {
	*T
	Command
}](level int) commandType {
	return commandType{reflect.TypeFor[T]().Name(), level, func() Command { return P(new(T)) }}
}

// What register has registered.
var (
	commandTypes = map[commandKind]commandType{}
	commandKinds = map[reflect.Type]commandKind{}
)

func init() {
	for kind, described := range ownCommands {
		register(kind, described)
	}
}

func register(kind commandKind, described commandType) {
	if other, taken := commandTypes[kind]; taken {
		panic(fmt.Sprintf("%s and %s are both of kind %d", other.name, described.name, kind))
	}
	described.level = max(feature.First, described.level)
	commandTypes[kind] = described
	commandKinds[reflect.TypeOf(described.blank())] = kind
}

func kindOf(command Command) commandKind { return commandKinds[reflect.TypeOf(command)] }

// NameOf returns the name of a command's kind, such as "RegisterJob".
func NameOf(command Command) string { return commandTypes[kindOf(command)].name }

// Encode returns a command as a log entry: format version, kind, fields.
func Encode(command Command) ([]byte, error) {
	kind := kindOf(command)
	if kind == 0 {
		return nil, fmt.Errorf("%T is missing from the table of commands", command)
	}
	scratch := encodeBuffers.Get().(*[]byte)
	encoded, err := command.MarshalMsg(append((*scratch)[:0], FormatVersion, byte(kind)))
	if err != nil {
		return nil, err
	}
	entry := append(make([]byte, 0, len(encoded)+crc32.Size), encoded...) // with room for the log's checksum
	*scratch = encoded
	encodeBuffers.Put(scratch)
	return entry, nil
}

// encodeBuffers take the room that generated encoders ask for, which is several times what they use.
var encodeBuffers = sync.Pool{New: func() any { return new([]byte) }}

// CheckKind reports whether this version knows an entry's format and kind.
func CheckKind(entry []byte) error {
	if len(entry) < 2 {
		return errors.New("the entry is too short")
	}
	if entry[0] > FormatVersion || commandTypes[commandKind(entry[1])].blank == nil {
		return fmt.Errorf("the entry has format %d and kind %d: %w", entry[0], entry[1], ErrNewerFormat)
	}
	return nil
}

// Decode undoes Encode.
func Decode(entry []byte) (Command, error) {
	if err := CheckKind(entry); err != nil {
		return nil, err
	}
	command := commandTypes[commandKind(entry[1])].blank()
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

// checkLengths precedes a generated decoder, which allocates whatever length a header states.
func checkLengths(encoded []byte) error {
	_, err := msgp.Skip(encoded)
	return err
}

// Stamp carries what a command may not make up while it is applied.
type Stamp struct {
	Time int64  // Unix nanoseconds
	Seed string // a fresh ID, from which those of new evaluations follow
}
