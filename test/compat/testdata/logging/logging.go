// Package logging logs in each way that the baseline's scan must follow.
package logging

import (
	"fmt"
	"log/slog"
)

const wrappedEvent = "through_two_wrappers"

type hooks struct {
	log func(event string, attrs ...slog.Attr)
}

func use(log *slog.Logger, h hooks, second bool) error {
	log.With("bound", 1).Info("direct", "pair", "a value", slog.Int("attr", 1), "after_attr", 2)
	outer(wrappedEvent, log, "wrapped", "a value")
	h.log("through_field")
	event := "first_choice"
	if second {
		event = "second_choice"
	}
	slog.Warn(event)
	return fmt.Errorf("not an event: %s", "not a key")
}

func outer(name string, log *slog.Logger, args ...any) { inner(log, name, args...) }

func inner(log *slog.Logger, name string, args ...any) { log.Error(name, args...) }
