// Package duration reads the lengths of time that people write in settings.
package duration

import (
	"errors"
	"math"
	"regexp"
	"strings"
	"time"
)

// Parse is time.ParseDuration with days and weeks too, as in 30d or 1w2d12h.
// It takes no negative duration.
func Parse(text string) (time.Duration, error) {
	if text == "0" {
		return 0, nil
	}
	if strings.HasPrefix(text, "-") {
		return 0, errors.New("it cannot be negative")
	}
	invalid := errors.New("want a duration with its unit (ms, s, m, h, d or w), such as 90s or 30d")
	terms := regexp.MustCompile(`([0-9.]+)([^0-9.]*)`).FindAllStringSubmatch(text, -1)
	if len(terms) == 0 || !strings.HasPrefix(text, terms[0][0]) {
		return 0, invalid
	}
	var total time.Duration
	for _, term := range terms {
		number, unit, factor := term[1], term[2], time.Duration(1)
		switch unit {
		case "":
			return 0, invalid
		case "d":
			unit, factor = "h", 24
		case "w":
			unit, factor = "h", 7*24
		}
		part, err := time.ParseDuration(number + unit)
		if err != nil {
			return 0, invalid
		}
		if part > (math.MaxInt64-total)/factor {
			return 0, errors.New("it cannot be longer than 292 years")
		}
		total += part * factor
	}
	return total, nil
}
