package notice

import (
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const day = 24 * time.Hour

var (
	number = regexp.MustCompile(`^[+-]?[0-9.]+$`)
	amount = regexp.MustCompile(`^([0-9.]+)(\pL+)`)

	units = map[string]time.Duration{
		"ns": time.Nanosecond, "us": time.Microsecond, "µs": time.Microsecond, "μs": time.Microsecond, "ms": time.Millisecond,
		"s": time.Second, "sec": time.Second, "secs": time.Second, "second": time.Second, "seconds": time.Second,
		"m": time.Minute, "min": time.Minute, "mins": time.Minute, "minute": time.Minute, "minutes": time.Minute,
		"h": time.Hour, "hr": time.Hour, "hrs": time.Hour, "hour": time.Hour, "hours": time.Hour,
		"d": day, "day": day, "days": day, "w": 7 * day, "week": 7 * day, "weeks": 7 * day,
	}
)

// parseTimeout reads a timeout as people write it: one word, or a number and its unit.
func parseTimeout(words []string) (timeout time.Duration, ok bool) {
	text := strings.TrimRight(strings.ToLower(strings.Join(words, "")), ",:;.")
	switch {
	case len(words) > 1 && (!number.MatchString(words[0]) || units[strings.TrimLeft(text, "+-.0123456789")] == 0 || strings.ContainsAny(words[1], "0123456789")):
		return 0, false
	case text == "never":
		return Never, true
	case number.MatchString(text):
		text += "s"
	}
	text, negative := strings.CutPrefix(strings.TrimPrefix(text, "+"), "-")
	var nanoseconds float64
	for ok = text != ""; ok && text != ""; {
		part := amount.FindStringSubmatch(text)
		if part == nil {
			return 0, false
		}
		count, err := strconv.ParseFloat(part[1], 64)
		nanoseconds, text = nanoseconds+count*float64(units[part[2]]), text[len(part[0]):]
		ok = err == nil && units[part[2]] != 0
	}
	if negative && nanoseconds > 0 || nanoseconds >= math.MaxInt64 {
		return Never, ok
	}
	return time.Duration(math.Round(nanoseconds)), ok
}
