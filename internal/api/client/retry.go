package client

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/berth-scheduler/berth/internal/base/retry"
)

const (
	firstPause = 500 * time.Millisecond
	// retryBudget bounds the pauses of one call, added up.
	retryBudget = time.Minute
)

// retryOverloaded repeats an attempt while the agent answers 429, which means that it did nothing.
// The pauses double, are no shorter than the agent asks, and vary so that callers drift apart.
func retryOverloaded[T any](ctx context.Context, attempt func() (T, error)) (T, error) {
	backoff := retry.Backoff{First: firstPause, Limit: retryBudget}
	for left := retryBudget; ; {
		result, err := attempt()
		refused, ok := errors.AsType[*StatusError](err)
		if !ok || refused.Code != http.StatusTooManyRequests {
			return result, err
		}
		pause := retry.Jitter(max(backoff.Next(), refused.retryAfter))
		left -= pause
		if left < 0 {
			return result, err
		}
		if !retry.Sleep(ctx, pause) {
			return result, ctx.Err()
		}
	}
}
