package retry

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"
)

func TestDelaysDoubleUpToTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		backoff := Backoff{First: time.Second, Limit: 3 * time.Second, Key: "a"}
		replay := backoff
		for _, most := range []time.Duration{time.Second, 2 * time.Second, 3 * time.Second, 3 * time.Second} {
			delay := backoff.Next()
			must.Between(t, most*3/4, delay, most)
			must.Eq(t, delay, replay.Next())
		}
		backoff.Reset()
		must.LessEq(t, time.Second, backoff.Next())
	})
}

func TestEachCauseIsOneWarning(t *testing.T) {
	var log strings.Builder
	attempts := Attempts{Log: hclog.New(&hclog.LoggerOptions{Output: &log}), Goal: "call"}
	for _, cause := range []string{"lost 10.0.0.1:4647", "lost 10.0.0.12:4647", "another cluster", "lost 10.0.0.1:4647"} {
		attempts.Failed(errors.New(cause))
	}
	attempts.Succeeded()
	must.Eq(t, 2, strings.Count(log.String(), "cannot call"))
	must.StrContains(t, log.String(), "able to call again")
}
