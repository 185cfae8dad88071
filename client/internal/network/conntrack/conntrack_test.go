package conntrack

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/testenv"
)

// kernel is a directory in the shape of /proc and /sys.
type kernel struct {
	t    *testing.T
	root string
	log  strings.Builder
}

func newKernel(t *testing.T) *kernel { return &kernel{t: t, root: t.TempDir()} }

func (k *kernel) load(limit, buckets, timeout int) *kernel {
	for file, value := range map[string]int{maxFile: limit, hashsizeFile: buckets, timeoutFile: timeout, countFile: 17} {
		path := filepath.Join(k.root, file)
		must.NoError(k.t, os.MkdirAll(filepath.Dir(path), 0o700))
		must.NoError(k.t, os.WriteFile(path, fmt.Appendln(nil, value), 0o600))
	}
	_ = os.Link(filepath.Join(k.root, hashsizeFile), filepath.Join(k.root, bucketsFile)) // unless it was loaded before
	return k
}

func (k *kernel) start(config Config) *Keeper {
	config.Root, config.Log = k.root, hclog.New(&hclog.LoggerOptions{Output: &k.log})
	return Start(config)
}

func (k *kernel) values() string {
	var values []string
	for _, file := range []string{maxFile, hashsizeFile, timeoutFile} {
		text, err := os.ReadFile(filepath.Join(k.root, file))
		must.NoError(k.t, err)
		values = append(values, strings.TrimSpace(string(text)))
	}
	return strings.Join(values, " ")
}

var usual = Config{Max: 262144, TCPEstablishedTimeout: 24 * time.Hour}

func TestSettings(t *testing.T) {
	for name, c := range map[string]struct {
		config         Config
		limit, buckets int
		want           string
	}{
		"raised":        {usual, 65536, 16384, "262144 65536 86400"},
		"never lowered": {usual, 1000000, 500000, "1000000 500000 86400"},
		"few buckets":   {usual, 1000000, 16384, "1000000 65536 86400"},
		"no limit":      {usual, 0, 65536, "0 65536 86400"},
		"only timeout":  {Config{TCPEstablishedTimeout: 240 * time.Hour}, 65536, 16384, "65536 16384 864000"},
		"only table":    {Config{Max: 100000}, 65536, 16384, "100000 25000 432000"},
	} {
		t.Run(name, func(t *testing.T) {
			k := newKernel(t).load(c.limit, c.buckets, 432000)
			k.start(c.config)
			must.Eq(t, c.want, k.values())
		})
	}
}

func TestDeferralLateModuleAndDrift(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k, config := newKernel(t), usual
		config.Deferred = true
		keeper := k.start(config)
		go keeper.Run(t.Context())
		later := func() string {
			time.Sleep(period)
			synctest.Wait()
			return k.values()
		}
		k.load(65536, 16384, 432000)
		must.Eq(t, "65536 16384 432000", later())
		must.NoError(t, os.RemoveAll(filepath.Join(k.root, "proc")))
		keeper.Need()
		for range 2 {
			k.load(65536, 16384, 432000)
			must.Eq(t, "262144 65536 86400", later())
		}
		must.StrNotContains(t, k.log.String(), "WARN")
	})
}

// Root ignores a file's mode, but not a read-only mount.
func TestReadOnlyLimitWarnsOnceAndSparesTheHashSize(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	for _, limit := range []int{65536, 262144} {
		k := (&kernel{t: t, root: fmt.Sprint("/run/kernel", limit)}).load(limit, 16384, 432000)
		path := filepath.Join(k.root, maxFile)
		must.NoError(t, exec.Command(testenv.Program(t, "mount"), "-o", "bind,ro", path, path).Run())
		keeper := k.start(usual)
		keeper.pass()
		must.Eq(t, fmt.Sprint(limit, " 16384 86400"), k.values())
		must.Eq(t, 1, strings.Count(k.log.String(), "WARN"))
	}
}

// The timeout belongs to the test's own network namespace.
func TestRealTimeout(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	if _, err := os.Stat("/" + timeoutFile); err != nil {
		testenv.Missing(t, "the nf_conntrack module")
	}
	have, err := Start(Config{TCPEstablishedTimeout: time.Hour, Root: "/", Log: hclog.NewNullLogger()}).read(timeoutFile)
	must.NoError(t, err)
	must.Eq(t, 3600, have)
}

func TestUsageIsAMetric(t *testing.T) {
	k, registry := newKernel(t), prometheus.NewPedanticRegistry()
	registry.MustRegister(k.start(Config{}))
	gather := func() map[string]float64 {
		families, err := registry.Gather()
		must.NoError(t, err)
		values := map[string]float64{}
		for _, family := range families {
			values[family.GetName()] = family.GetMetric()[0].GetGauge().GetValue()
		}
		return values
	}
	must.MapEmpty(t, gather())
	k.load(65536, 16384, 432000)
	must.Eq(t, map[string]float64{"berth_client_conntrack_entries": 17, "berth_client_conntrack_max_entries": 65536}, gather())
}
