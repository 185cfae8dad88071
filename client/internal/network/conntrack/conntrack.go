// Package conntrack keeps the kernel's connection tracking table large enough for NAT.
package conntrack

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/berth-scheduler/berth/internal/base/retry"
)

const (
	maxFile      = "proc/sys/net/netfilter/nf_conntrack_max"
	countFile    = "proc/sys/net/netfilter/nf_conntrack_count"
	bucketsFile  = "proc/sys/net/netfilter/nf_conntrack_buckets"
	timeoutFile  = "proc/sys/net/netfilter/nf_conntrack_tcp_timeout_established"
	hashsizeFile = "sys/module/nf_conntrack/parameters/hashsize"

	entriesPerBucket = 4
	period           = 2 * time.Second
)

// Config says what to keep in force. Zero leaves a setting alone.
type Config struct {
	Max                   int64
	TCPEstablishedTimeout time.Duration
	// Deferred leaves the host alone until Need is called.
	Deferred bool
	// Root is the directory that has proc and sys.
	Root string
	Log  hclog.Logger
}

// Keeper sets the values, and sets them again when they drift.
type Keeper struct {
	config Config

	mu     sync.Mutex
	warned map[string]bool // by file
}

// Start applies the settings, unless they are deferred.
func Start(config Config) *Keeper {
	k := &Keeper{config: config, warned: map[string]bool{}}
	k.pass()
	return k
}

// Run fixes drift until ctx ends.
func (k *Keeper) Run(ctx context.Context) {
	for retry.Sleep(ctx, period) {
		k.pass()
	}
}

// Need says that an allocation uses NAT. The kernel has loaded its module by then.
func (k *Keeper) Need() {
	k.mu.Lock()
	k.config.Deferred = false
	k.mu.Unlock()
	k.pass()
}

func (k *Keeper) pass() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.config.Deferred {
		return
	}
	if k.config.Max > 0 {
		k.growTable()
	}
	if want := int64(k.config.TCPEstablishedTimeout / time.Second); want > 0 {
		if have, ok := k.current(timeoutFile); ok && have != want {
			k.set(timeoutFile, have, want)
		}
	}
}

func (k *Keeper) growTable() {
	limit, ok := k.current(maxFile)
	if !ok {
		return
	}
	wantLimit := max(limit, k.config.Max)
	if limit == 0 {
		wantLimit = 0 // The kernel takes it for no limit at all.
	}
	buckets, ok := k.current(bucketsFile)
	wantBuckets := k.config.Max / entriesPerBucket
	fewBuckets := ok && buckets < wantBuckets
	if limit == wantLimit && !fewBuckets {
		return
	}
	// The hash size is the whole machine's, even where a container can write it.
	// Only who may set the limit, if just to the same value, may set that too.
	if k.set(maxFile, limit, wantLimit) && fewBuckets {
		k.set(hashsizeFile, buckets, wantBuckets)
	}
}

// current is silent about a missing file: the module is loaded with the first rule that needs it.
func (k *Keeper) current(file string) (int64, bool) {
	value, err := k.read(file)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		k.warnOnce(file, "cannot read a connection tracking setting; leaving it alone", "error", err)
	}
	return value, err == nil
}

func (k *Keeper) read(file string) (int64, error) {
	text, err := os.ReadFile(filepath.Join(k.config.Root, file))
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
}

func (k *Keeper) set(file string, from, to int64) bool {
	target, err := os.OpenFile(filepath.Join(k.config.Root, file), os.O_WRONLY|os.O_TRUNC, 0)
	if err == nil {
		_, err = target.WriteString(strconv.FormatInt(to, 10))
		err = errors.Join(err, target.Close())
	}
	switch {
	case err != nil:
		k.warnOnce(file, "cannot change a connection tracking setting: set it on the host, or to 0 in the conntrack block",
			"value", from, "wanted", to, "error", err)
	case from != to:
		k.config.Log.Info("changed a connection tracking setting", "setting", filepath.Base(file), "from", from, "to", to)
	}
	return err == nil
}

func (k *Keeper) warnOnce(file, message string, args ...any) {
	if !k.warned[file] {
		k.warned[file] = true
		k.config.Log.With("setting", filepath.Base(file)).Warn(message, args...)
	}
}
