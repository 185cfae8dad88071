package rpc

//go:generate go tool msgp -file progress.go -o progress_gen.go -io=false -tests=false

// ReadProgress is how a server learns from its leader how far it must be in
// order to have every acknowledged write.
var ReadProgress = newMethod[Empty, Progress]("Server.ReadProgress")

// Progress is the index of the last command that a server has applied.
type Progress struct{ Index uint64 }
