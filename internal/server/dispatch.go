package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/base/uuid"
	"github.com/berth-scheduler/berth/internal/server/state"
)

const (
	maxPayloadSize      = 16 << 10
	maxDispatchMetaSize = 64 << 10
	// maxDispatchName bounds the idempotency token and the prefix of the ID.
	maxDispatchName = 256
)

// Dispatched is the outcome of a dispatch. It has no EvalID if the job is
// periodic, or was made by an earlier dispatch with the same token.
type Dispatched struct {
	JobID       string
	EvalID      string
	CreateIndex uint64
}

// DispatchJob makes a job from a parameterized one. It sets the command's Stamp and ID.
func (s *Server) DispatchJob(ctx context.Context, command state.DispatchJob, idPrefix string) (*Dispatched, error) {
	if err := cmp.Or(checkDispatch(&command, idPrefix), s.config.JobLimits.CheckPriority("a job's", command.Priority)); err != nil {
		return nil, err
	}
	if idPrefix != "" {
		idPrefix += "-"
	}
	command.Stamp = state.NewStamp()
	command.ID = fmt.Sprintf("%s/dispatch-%s%d-%.8s", command.Parent.ID, idPrefix, command.Stamp.Time/int64(time.Second), uuid.New())
	result, err := s.Write(ctx, &command)
	if receipt, ok := errors.AsType[*state.Receipt](err); ok {
		return &Dispatched{JobID: receipt.JobID, CreateIndex: receipt.CreateIndex}, nil
	}
	if err != nil {
		return nil, err
	}
	return &Dispatched{JobID: command.ID, EvalID: result.EvalID, CreateIndex: result.Index}, nil
}

func checkDispatch(command *state.DispatchJob, idPrefix string) error {
	metaSize := 0
	for key, value := range command.Meta {
		metaSize += len(key) + len(value)
		if strings.ContainsRune(value, 0) {
			return errkind.New(errkind.Invalid, "the meta %q holds a null character, which no environment variable can: use the payload", key)
		}
	}
	switch {
	case len(command.Payload) > maxPayloadSize:
		return errkind.New(errkind.Invalid, "the payload has %d bytes, and the limit is %d KiB: pass its address, and fetch it as an artifact",
			len(command.Payload), maxPayloadSize>>10)
	case metaSize > maxDispatchMetaSize:
		return errkind.New(errkind.Invalid, "the meta has %d bytes, and the limit is %d KiB", metaSize, maxDispatchMetaSize>>10)
	case len(command.Token) > maxDispatchName || len(idPrefix) > maxDispatchName:
		return errkind.New(errkind.Invalid, "an idempotency token and an ID's prefix may each be %d bytes long", maxDispatchName)
	case strings.ContainsFunc(idPrefix, func(r rune) bool { return r == '/' || unicode.IsSpace(r) || unicode.IsControl(r) }):
		return errkind.New(errkind.Invalid, "the ID's prefix %q holds a slash, a space or a control character: use a dash instead", idPrefix)
	}
	return nil
}
