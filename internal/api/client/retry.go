package client

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/http"
	"time"
)

const (
	firstPause = 500 * time.Millisecond
	// retryBudget bounds the pauses of one call, added up.
	retryBudget = time.Minute
)

// retryOverloaded repeats an attempt while the agent answers 429, which means that it did nothing.
// The pauses double, are no shorter than the agent asks, and vary so that callers drift apart.
func retryOverloaded[T any](ctx context.Context, attempt func() (T, error)) (T, error) {
	for backoff, left := firstPause, retryBudget; ; backoff *= 2 {
		result, err := attempt()
		refused, ok := errors.AsType[*StatusError](err)
		if !ok || refused.Code != http.StatusTooManyRequests {
			return result, err
		}
		pause := max(backoff, refused.retryAfter)
		pause += rand.N(pause / 2)
		left -= pause
		if left < 0 {
			return result, err
		}
		select {
		case <-ctx.Done():
			return result, ctx.Err()
		case <-time.After(pause):
		}
	}
}
