package httpapi

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/goccy/go-json"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/base/errkind"
	"github.com/berth-scheduler/berth/internal/server/state"
)

const (
	heartbeatInterval = 10 * time.Second
	streamChunk       = 32 << 10
	// confirmPause is the time between tries to learn from a leader how far the log goes.
	confirmPause = 250 * time.Millisecond
)

// eventStream is one request for events.
type eventStream struct {
	*handler
	r      *request
	wanted func(*state.Event) bool
	buffer bytes.Buffer

	next uint64 // the index from which the reader would resume
	// fallback is set while it is unknown whether next is beyond the log or only beyond this
	// server's copy. It is the index at which the stream began.
	fallback uint64

	lastSent time.Time
}

func (h *handler) streamEvents(r *request) error {
	if h.NoEventStream {
		return invalid("this server streams no events: remove enable_event_broker = false from its configuration")
	}
	from := r.uintParam("index", 64)
	filters, err := r.eventFilters()
	if err != nil {
		return err
	}
	snapshot, err := h.current(r)
	if err != nil {
		return err
	}
	if err := r.enterGate(h.Gates.Waits); err != nil {
		return err
	}
	h.setReadHeaders(r, snapshot.Index())
	r.w.Header().Set("Content-Type", "application/json")
	r.w.Header().Set("Cache-Control", "no-store")
	if r.Method == http.MethodHead {
		return nil
	}
	stream := &eventStream{handler: h, r: r, wanted: r.eventTest(filters), next: from}
	switch now := snapshot.Index() + 1; {
	case from == 0:
		stream.next = now
	case from > now:
		from = now
		stream.fallback = now
	}
	subscription := h.Server.State().Subscribe(from, stream.wanted, filters...)
	defer subscription.Close()
	if topic := subscription.MissesDeletions(); topic != "" {
		return errkind.New(errkind.Conflict, "this server no longer knows all deletions in topic %s since index %d: "+
			"drop what you have and subscribe with index=1, which starts with everything, or list again and go on from there", topic, from)
	}
	defer h.shared.events.join()()
	if err := stream.run(subscription); !errors.Is(err, errCallerLeft) {
		// The status has long been sent.
		return stream.sendFrame(api.EventFrame{Error: fmt.Sprintf("%v: to go on, subscribe again with index=%d", err, stream.next)})
	}
	return nil
}

func (s *eventStream) run(subscription *state.Subscription) error {
	for {
		if time.Since(s.lastSent) >= heartbeatInterval {
			if s.cutOff() {
				return errors.New("this server is out of touch with the cluster's leader")
			}
			if err := s.sendFrame(api.EventFrame{}); err != nil {
				return err
			}
		}
		patience := heartbeatInterval - time.Since(s.lastSent)
		if s.ACLEnabled {
			patience = min(patience, recheckInterval)
		}
		idle, cancel := context.WithTimeout(s.r.Context(), patience)
		batch, err := s.nextBatch(idle, subscription)
		cancel()
		if s.r.Context().Err() != nil {
			return errors.New("the agent is stopping") // or nobody is left to read this
		}
		err = errors.Join(err, s.recheck())
		if err == nil && batch != nil {
			err = s.sendBatch(batch)
		}
		if err != nil {
			return err
		}
	}
}

// nextBatch returns nil if ctx ends first, or if the reader has had the batch.
func (s *eventStream) nextBatch(ctx context.Context, subscription *state.Subscription) (*state.Batch, error) {
	if s.fallback != 0 && !s.confirmStart(s.r.Context()) {
		return nil, nil
	}
	batch, err := subscription.Next(ctx)
	if batch != nil && batch.Index < s.next {
		return nil, err
	}
	return batch, err
}

// confirmStart has a stream whose index the cluster never reached begin with the events
// since it was opened. It reports whether a leader could be asked.
func (s *eventStream) confirmStart(ctx context.Context) bool {
	if !s.Server.Freshen(ctx) {
		select {
		case <-ctx.Done():
		case <-time.After(confirmPause):
		}
		return false
	}
	if s.next > s.Server.State().Snapshot().Index()+1 {
		s.next = s.fallback
	}
	s.fallback = 0
	return true
}

// recheck lets a change to the caller's rights hold for the next event.
func (s *eventStream) recheck() error {
	snapshot := s.Server.State().Snapshot()
	if !s.r.mayHaveLapsed(snapshot, time.Now()) {
		return nil
	}
	return s.authorize(s.r, snapshot)
}

// sendBatch writes one frame, and holds little more than one event of it at a time.
func (s *eventStream) sendBatch(batch *state.Batch) error {
	allocs := newAllocView(s.Server.State().Snapshot())
	sent := 0
	for i := range batch.Events {
		event := &batch.Events[i]
		if !s.wanted(event) {
			continue
		}
		sent++
		if sent == 1 {
			fmt.Fprintf(&s.buffer, `{"Index":%d,"Events":[`, batch.Index)
		} else {
			s.buffer.WriteByte(',')
		}
		if err := s.appendEvent(allocs, batch.Index, event); err != nil {
			s.Logger.Error("cannot encode an event", "topic", event.Topic, "key", event.Key, "error", err)
			return errCallerLeft // half a frame can be followed by nothing
		}
		if s.buffer.Len() >= streamChunk {
			if err := s.flush(); err != nil {
				return err
			}
		}
	}
	s.next = batch.Index + 1
	if sent == 0 {
		return nil
	}
	s.buffer.WriteString("]}\n")
	return s.flush()
}

func (s *eventStream) appendEvent(allocs *allocView, index uint64, event *state.Event) error {
	text, err := s.shared.events.get(event, func() ([]byte, error) {
		// The outer Payload hides the event's own, which would be read again as it is encoded.
		return json.Marshal(struct {
			api.Event
			Payload map[string]any
		}{
			api.Event{
				Topic: string(event.Topic), Type: event.Type, Key: event.Key, Namespace: event.Namespace,
				FilterKeys: event.FilterKeys, Index: index,
			},
			payloadOf(view{h: s.handler, snapshot: allocs.snapshot}, allocs, event),
		})
	})
	s.buffer.Write(text)
	return err
}

func (s *eventStream) append(value any) error {
	encoded, err := json.Marshal(value)
	s.buffer.Write(encoded)
	return err
}

func (s *eventStream) sendFrame(frame api.EventFrame) error {
	if err := s.append(frame); err != nil {
		return err
	}
	s.buffer.WriteByte('\n')
	return s.flush()
}

func (s *eventStream) flush() error {
	if _, err := s.buffer.WriteTo(s.r.w); err != nil || http.NewResponseController(s.r.w).Flush() != nil {
		return errCallerLeft
	}
	s.lastSent = time.Now()
	return nil
}
