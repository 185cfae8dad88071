package rpc

//go:generate go tool msgp -file volume.go -o volume_gen.go -io=false -tests=false

import structs "github.com/berth-scheduler/berth/nomad-structs"

// ReadVolume returns a volume, with its secrets, for a node to mount. It answers
// errkind.Forbidden unless an allocation of that node holds the volume.
var ReadVolume = newMethod[VolumeRequest, structs.CSIVolume]("Node.ReadVolume")

// VolumeRequest names one of an allocation's volume blocks.
type VolumeRequest struct {
	Credentials Credentials
	AllocID     string
	Name        string
}
