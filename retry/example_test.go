package retry_test

import (
	"errors"
	"fmt"
	"time"

	"github.com/fencepost-go/fencepost/retry"
)

func ExampleExponential() {
	policy := retry.Exponential{Initial: 10 * time.Second, Max: time.Minute, Jitter: retry.NoJitter}
	for attempt := 1; attempt <= 4; attempt++ {
		fmt.Println(policy.Delay(attempt))
	}
	// Output:
	// 10s
	// 20s
	// 40s
	// 1m0s
}

func ExampleExponential_Validate() {
	fmt.Println(retry.Exponential{Multiplier: 0.5}.Validate())
	// Output: retry: Exponential.Multiplier is 0.5, must be finite and at least 1
}

func ExampleConstant() {
	policy := retry.Constant(30 * time.Second)
	fmt.Println(policy.Delay(1), policy.Delay(20))
	// Output: 30s 30s
}

func ExampleFunc() {
	linear := retry.Func(func(attempt int) time.Duration {
		return time.Duration(attempt) * time.Minute
	})
	fmt.Println(linear.Delay(3))
	// Output: 3m0s
}

func ExamplePermanent() {
	err := retry.Permanent(errors.New("no such customer"))
	err = fmt.Errorf("charge invoice 7: %w", err)
	fmt.Println(err)
	fmt.Println(retry.IsPermanent(err))
	// Output:
	// charge invoice 7: no such customer
	// true
}

func ExampleAfter() {
	header := "120" // the Retry-After of a 429 response

	err := errors.New("rate limited")
	if wait, ok := retry.ParseAfter(header, time.Now()); ok {
		err = retry.After(err, wait)
	}

	fmt.Println(retry.Next(retry.Exponential{}, 1, err))
	// Output: 2m0s
}
