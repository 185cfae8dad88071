package state

import (
	"bytes"
	"testing"

	"github.com/shoenig/test/must"
	"github.com/tinylib/msgp/msgp"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func TestTableCommandsKeepTheirReleasedBytes(t *testing.T) {
	pool := &structs.NodePool{Name: "gpu"}
	row, err := pool.MarshalMsg(nil)
	must.NoError(t, err)
	for want, command := range map[string]Command{
		"\x01\x0d\x81\xa4Pool" + string(row): NodePools.PutCommand(pool),
		"\x01\x0e\x81\xa4Name\xa3gpu":        NodePools.DeleteCommand("ignored", "gpu"),
	} {
		encoded, err := Encode(command)
		must.NoError(t, err)
		must.Eq(t, want, string(encoded))
	}

	withLaterField := append(msgp.AppendInt([]byte("\x01\x0d\x82\xa5Later"), 1), "\xa4Pool"+string(row)...)
	decoded, err := Decode(withLaterField)
	must.NoError(t, err)
	must.Eq(t, "gpu", decoded.(*Put[structs.NodePool]).Row.Name)
}

var laterTopic = namedTopic("later")

func TestALaterTableKeepsItsChangeIndex(t *testing.T) {
	earlier := *New().Snapshot()
	laterTopic.tables.set(&earlier.marks, 7)
	later := earlier
	laterTopic.tables.set(&later.marks, 9)
	must.Eq(t, 7, earlier.IndexOf(laterTopic))

	var saved bytes.Buffer
	must.NoError(t, later.Save(&saved))
	restored := New()
	must.NoError(t, restored.Restore(&saved))
	must.Eq(t, 9, restored.Snapshot().IndexOf(laterTopic))
}
