package docker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/moby/moby/api/pkg/authconfig"
	"github.com/moby/moby/api/types/jsonstream"
	"github.com/moby/moby/client"
)

// A task keeps few events, so the reports of a download come ever more rarely.
const firstReport, rarestReport = 5 * time.Second, 2 * time.Minute

// pulls has the daemon pull each image once at a time.
type pulls struct {
	engine *engine
	// silence is how long a pull may go without news.
	silence time.Duration

	mu      sync.Mutex
	running map[string]*pull
}

// pull goes on while any task waits for it.
type pull struct {
	auth    login
	waiters int // guarded by pulls.mu
	cancel  context.CancelCauseFunc

	progress progress
	done     chan struct{}
	err      error
}

// pull shares a pull that is under way with the same login, and waits for one with another to end.
func (ps *pulls) pull(ctx context.Context, image string, auth login, report func(string)) error {
	for {
		p, joined := ps.join(image, auth)
		err := p.await(ctx, report)
		if joined {
			ps.leave(p)
		}
		if err != nil {
			return err
		}
		if joined {
			return p.err
		}
	}
}

func (ps *pulls) join(image string, auth login) (p *pull, joined bool) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	p = ps.running[image]
	if p != nil {
		// One without waiters is being given up.
		joined = p.auth == auth && p.waiters > 0
		if joined {
			p.waiters++
		}
		return p, joined
	}
	ctx, cancel := context.WithCancelCause(context.Background())
	p = &pull{auth: auth, waiters: 1, cancel: cancel, done: make(chan struct{})}
	ps.running[image] = p
	go func() {
		p.err = ps.perform(ctx, image, p)
		ps.mu.Lock()
		defer ps.mu.Unlock()
		delete(ps.running, image)
		close(p.done)
	}()
	return p, true
}

func (ps *pulls) leave(p *pull) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	p.waiters--
	if p.waiters == 0 {
		p.cancel(nil)
	}
}

func (ps *pulls) perform(ctx context.Context, image string, p *pull) (err error) {
	var options client.ImagePullOptions
	if p.auth != (login{}) {
		options.RegistryAuth, err = authconfig.Encode(p.auth)
		if err != nil {
			return err
		}
	}
	stalled := time.AfterFunc(ps.silence, func() {
		p.cancel(fmt.Errorf("nothing arrived for %v: check the registry, or raise pull_activity_timeout", ps.silence))
	})
	defer stalled.Stop()
	if strings.Contains(image, "@") {
		// A daemon that knows the digest would not ask the registry, and so would take any login.
		_, err = ps.engine.api(ctx).DistributionInspect(ctx, image, client.DistributionInspectOptions{EncodedRegistryAuth: options.RegistryAuth})
	}
	var messages io.ReadCloser
	if err == nil {
		messages, err = ps.engine.api(ctx).ImagePull(ctx, image, options)
	}
	if err == nil {
		err = readMessages(messages, func(message *jsonstream.Message) {
			stalled.Reset(ps.silence)
			p.progress.add(message)
		})
	}
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// await fails only if ctx ends first.
func (p *pull) await(ctx context.Context, report func(string)) error {
	for pause := firstReport; ; pause = min(3*pause, rarestReport) {
		select {
		case <-p.done:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(pause):
			report(p.progress.String())
		}
	}
}

// readMessages reads and closes the daemon's account of some work, and returns the error that it ends in.
func readMessages(stream io.ReadCloser, each func(*jsonstream.Message)) error {
	defer stream.Close()
	for decoder := json.NewDecoder(stream); ; {
		var message jsonstream.Message
		switch err := decoder.Decode(&message); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case message.Error != nil:
			return errors.New(message.Error.Message)
		case each != nil:
			each(&message)
		}
	}
}

// progress sums up the layers of a pull.
type progress struct {
	mu     sync.Mutex
	layers map[string]layer
}

type layer struct {
	received, size int64
	complete       bool
}

func (p *progress) add(message *jsonstream.Message) {
	p.mu.Lock()
	defer p.mu.Unlock()
	l := p.layers[message.ID]
	switch message.Status {
	case "Pulling fs layer", "Waiting":
	case "Downloading":
		if message.Progress != nil {
			l.received, l.size = message.Progress.Current, max(message.Progress.Total, message.Progress.Current)
		}
	case "Download complete":
		l.received = l.size
	case "Pull complete", "Already exists":
		l.received, l.complete = l.size, true
	default:
		return
	}
	if p.layers == nil {
		p.layers = map[string]layer{}
	}
	p.layers[message.ID] = l
}

func (p *progress) String() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.layers) == 0 {
		return "Downloading image: waiting for the registry"
	}
	var complete int
	var received, size float64
	for _, l := range p.layers {
		if l.complete {
			complete++
		}
		received = received + float64(l.received)
		size = size + float64(l.size)
	}
	return fmt.Sprintf("Downloading image: %d of %d layers complete, %.1f of at least %.1f MiB",
		complete, len(p.layers), received/mebibyte, size/mebibyte)
}
