package consensus

import (
	"context"
	"errors"
	"fmt"
)

// scrubbedKey holds the index of the last Scrub, beside Raft's term.
const scrubbedKey = "Scrubbed"

// Scrub leaves nothing on disk of the entries and snapshots before an index, which is applied.
func (r *Replica) Scrub(ctx context.Context, before uint64) error {
	logs := r.storage.logs
	if done, _ := logs.GetUint64([]byte(scrubbedKey)); before == 0 || done == before { // it is missing at first
		return nil
	}
	if r.storage.snapshots.newest().index < before {
		if err := r.Snapshot(ctx); err != nil {
			return err
		}
	}
	if r.storage.snapshots.newest().index < before {
		return fmt.Errorf("no snapshot reaches entry %d", before)
	}
	if err := errors.Join(r.storage.snapshots.removeBefore(before), logs.DeleteRange(0, before-1)); err != nil {
		return err
	}
	var failed error
	err := logs.write(func() (fatal error) {
		failed, fatal = r.storage.file.rewrite()
		return fatal
	})
	if err != nil || failed != nil {
		return errors.Join(err, failed)
	}
	logs.log.Info("erased the secrets that were once in the clear from Raft's log and snapshots", "before_index", before)
	return logs.SetUint64([]byte(scrubbedKey), before)
}
