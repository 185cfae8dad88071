// Package aws is the cloud.Provider for EC2. The SDK's ec2 package takes minutes
// to compile, so nothing but main imports this one.
package aws

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	sdkmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/smithy-go/logging"
	"github.com/aws/smithy-go/middleware"
	"golang.org/x/time/rate"

	"github.com/berth-scheduler/berth/internal/base/version"
	"github.com/berth-scheduler/berth/internal/cloud"
)

const (
	// attempts is how often one call is sent before its caller hears of a passing failure.
	attempts = 5
	// firstPause is the longest wait before the second attempt. It doubles with each.
	firstPause = 200 * time.Millisecond
	// attemptLimit bounds one request, without its wait for the rate limit.
	attemptLimit = 30 * time.Second
)

type provider struct{ ec2 *ec2.Client }

// Open is a cloud.Opener. Credentials come from the SDK's usual chain, at the first call.
func Open(ctx context.Context, settings cloud.Settings, metrics *cloud.Metrics) (cloud.Provider, error) {
	loaded, err := config.LoadDefaultConfig(ctx, config.WithRegion(settings.Region), config.WithLogger(logging.Nop{}))
	if err != nil {
		return nil, fmt.Errorf("read the AWS configuration: %w", err)
	}
	if loaded.Region == "" {
		return nil, errors.New(`no AWS region is known: set region in the server's cloud "aws" block`)
	}
	return &provider{ec2.NewFromConfig(loaded, func(o *ec2.Options) {
		if settings.Endpoint != "" {
			o.BaseEndpoint = sdk.String(settings.Endpoint)
		}
		o.Retryer = retry.NewStandard(func(o *retry.StandardOptions) {
			o.MaxAttempts, o.RateLimiter = attempts, ratelimit.None // The SDK's quota would stop retries just when they are needed.
			o.Backoff = retry.BackoffDelayerFunc(func(attempt int, _ error) (time.Duration, error) {
				return rand.N(firstPause << min(max(attempt-1, 0), attempts)), nil
			})
		})
		o.APIOptions = append(o.APIOptions, sdkmiddleware.AddUserAgentKeyValue("berth", version.Number),
			meter(rate.NewLimiter(rate.Limit(settings.QPS), settings.Burst), metrics))
	})}, nil
}

// meter paces, bounds and counts each attempt. It waits before the request is signed.
func meter(limiter *rate.Limiter, metrics *cloud.Metrics) func(*middleware.Stack) error {
	step := middleware.FinalizeMiddlewareFunc("BerthMeter", func(
		ctx context.Context, in middleware.FinalizeInput, next middleware.FinalizeHandler,
	) (middleware.FinalizeOutput, middleware.Metadata, error) {
		if err := limiter.Wait(ctx); err != nil {
			return middleware.FinalizeOutput{}, middleware.Metadata{}, err
		}
		ctx, cancel := context.WithTimeout(ctx, attemptLimit)
		defer cancel()
		out, metadata, err := next.HandleFinalize(ctx, in)
		metrics.Count(middleware.GetOperationName(ctx), translate(err))
		return out, metadata, err
	})
	return func(stack *middleware.Stack) error { return stack.Finalize.Insert(step, "Retry", middleware.After) }
}

// everyPage calls read with each page's token, until it returns none for a next one.
// A page may be empty and yet not be the last.
func everyPage(read func(token *string) (next *string, err error)) error {
	for token := (*string)(nil); ; {
		next, err := read(token)
		switch {
		case err != nil || sdk.ToString(next) == "":
			return translate(err)
		case *next == sdk.ToString(token):
			return errors.New("EC2 sent the same page twice")
		}
		token = next
	}
}
