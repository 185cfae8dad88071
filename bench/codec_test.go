//go:build linux

package bench

import (
	"testing"

	"github.com/hashicorp/go-msgpack/v2/codec"
	"github.com/shoenig/test/must"

	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// BenchmarkDecodeJob compares the generated codec with one that uses reflection.
func BenchmarkDecodeJob(b *testing.B) {
	job := jobOf("web", 3)
	job.Canonicalize()
	generated, err := job.MarshalMsg(nil)
	must.NoError(b, err)
	handle, reflected := &codec.MsgpackHandle{}, []byte{}
	must.NoError(b, codec.NewEncoderBytes(&reflected, handle).Encode(job))

	for name, decode := range map[string]func(*structs.Job) error{
		"generated":  func(job *structs.Job) error { _, err := job.UnmarshalMsg(generated); return err },
		"reflection": func(job *structs.Job) error { return codec.NewDecoderBytes(reflected, handle).Decode(job) },
	} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if err := decode(new(structs.Job)); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
