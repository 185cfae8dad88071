package keyring

import (
	"context"
	"fmt"

	"github.com/tinylib/msgp/msgp"

	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/resource/csi"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// volumeBinding is authenticated with the secrets. No variable has it, since a namespace's name is never empty.
func volumeBinding(v *structs.CSIVolume) []byte {
	return []byte("\x00volume\x00" + v.Namespace + "\x00" + v.ID)
}

// sealVolume leaves a sign of any mount flags, which the API shows.
func (s *sealer) sealVolume(volume structs.CSIVolume) *structs.CSIVolume {
	plain := msgp.AppendMapStrStr(nil, volume.Secrets)
	if options := volume.MountOptions; options != nil && len(options.MountFlags) > 0 {
		for _, flag := range options.MountFlags {
			plain = msgp.AppendString(plain, flag)
		}
		volume.MountOptions = &structs.CSIMountOptions{FSType: options.FSType, MountFlags: []string{csi.Redacted}}
	}
	volume.Secrets = nil
	volume.KeyID = s.keyID
	volume.Sealed = s.aead.Seal(nil, nil, plain, volumeBinding(&volume))
	return &volume
}

func (s *sealer) openVolume(volume structs.CSIVolume) (*structs.CSIVolume, error) {
	plain, err := s.aead.Open(nil, nil, volume.Sealed, volumeBinding(&volume))
	if err == nil {
		volume.Secrets, plain, err = decodeItems(plain)
	}
	var flags []string
	for len(plain) > 0 && err == nil {
		var flag string
		flag, plain, err = msgp.ReadStringBytes(plain)
		flags = append(flags, flag)
	}
	if err != nil {
		return nil, fmt.Errorf("the secrets of volume %q are damaged: register it again with them: %w", volume.ID, err)
	}
	if options := volume.MountOptions; options != nil {
		volume.MountOptions = &structs.CSIMountOptions{FSType: options.FSType, MountFlags: flags}
	}
	volume.KeyID, volume.Sealed = "", nil
	return &volume, nil
}

// SealVolume returns a volume as it is to be stored.
func (k *Keyring) SealVolume(ctx context.Context, volume *structs.CSIVolume) (*structs.CSIVolume, error) {
	if !volume.HasPlainSecrets() || !k.config.Store.Snapshot().Has(feature.SealedVolumes) {
		return volume, nil
	}
	active, err := k.activeSealer(ctx)
	if err != nil {
		return nil, err
	}
	return active.sealVolume(*volume), nil
}

// OpenVolume returns a volume as a plugin is to get it.
func (k *Keyring) OpenVolume(volume *structs.CSIVolume) (*structs.CSIVolume, error) {
	if volume.KeyID == "" {
		return volume, nil
	}
	opener, err := k.sealer(k.config.Store.Snapshot().SealingKey(volume.KeyID))
	if err != nil {
		return nil, err
	}
	return opener.openVolume(*volume)
}

// sealPlainVolumes encrypts what was stored before all servers could.
func (k *Keyring) sealPlainVolumes(ctx context.Context) error {
	if snapshot := k.config.Store.Snapshot(); snapshot.Has(feature.SealedVolumes) {
		return k.resealVolumes(ctx, snapshot.VolumesInTheClear())
	}
	return nil
}
