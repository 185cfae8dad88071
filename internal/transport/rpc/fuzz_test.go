package rpc

import (
	"bytes"
	"testing"

	"github.com/shoenig/test/must"
	"github.com/tinylib/msgp/msgp"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func FuzzFrame(f *testing.F) {
	requests := func() []msgp.Unmarshaler {
		return []msgp.Unmarshaler{
			new(RegisterRequest), new(Credentials), new(ReportRequest), new(HealthRequest), new(WatchRequest), new(Member),
			new(SignRequest), new(ServicesRequest), new(LookupRequest), new(VolumeRequest),
		}
	}
	for _, request := range append(requests(), &RegisterRequest{Node: &structs.Node{Meta: map[string]string{"a": "b"}}}) {
		payload, err := request.(msgp.Marshaler).MarshalMsg(nil)
		must.NoError(f, err)
		f.Add(append([]byte{0, 0, byte(len(payload) >> 8), byte(len(payload))}, payload...))
	}
	const limit = 1 << 16
	f.Fuzz(func(t *testing.T, sent []byte) {
		frame, err := readFrame(bytes.NewReader(sent), limit)
		if err != nil {
			return
		}
		must.LessEq(t, limit, len(frame))
		_, _ = decodeAnswer(frame)
		for _, request := range requests() {
			if decode(frame, request) == nil {
				_, err := request.(msgp.Marshaler).MarshalMsg(nil)
				must.NoError(t, err)
			}
		}
	})
}
