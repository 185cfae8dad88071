package api

// Values of RootKey.State.
const (
	RootKeyActive       = "active"
	RootKeyPrepublished = "prepublished"
	RootKeyRekeying     = "rekeying"
	RootKeyInactive     = "inactive"
)

// RootKey is an entry of GET /v1/operator/keyring/keys.
type RootKey struct {
	KeyID       string
	Algorithm   string
	State       string
	Wrapped     bool  // its private half is encrypted with the servers' key file
	Variables   int   // how many it encrypts, counting the secrets of a volume as one
	CreateTime  int64 // Unix nanoseconds
	PublishTime int64 // when a prepublished key becomes active
	CreateIndex uint64
	ModifyIndex uint64
}

// RotateKeyResponse answers PUT /v1/operator/keyring/rotate.
type RotateKeyResponse struct {
	Key   RootKey
	Index uint64
}
