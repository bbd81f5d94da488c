package script

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
)

type words struct {
	plain   []string
	options map[string]string
}

var (
	timeOptions  = []string{"timeout", "blacklist-for", "threshold", "grace"}
	otherOptions = strings.Fields(`aliases attempt attempts blacklist boot by cleanup consecutive drain excuse executor from generation host id job
		manifest notice only plan print reader replace result run sequence source`)
)

// parse refuses a misspelt option, which would leave a script testing less than it says.
func parse(command string) (words, error) {
	w := words{options: map[string]string{}}
	for word := range strings.FieldsSeq(command) {
		key, value, isOption := strings.Cut(word, "=")
		if slices.Contains(timeOptions, key) {
			if _, err := parseTime(value); err != nil {
				return w, err
			}
		} else if isOption && !slices.Contains(otherOptions, key) {
			return w, fmt.Errorf("unknown option %q", key)
		}
		w.plain, w.options[key] = append(w.plain, word), value
	}
	return w, nil
}

func (w words) at(i int) string {
	return append(w.plain, "", "", "")[i]
}

func (w words) has(option string) bool {
	_, ok := w.options[option]
	return ok
}

// names gives nil for an option that is left out.
func (w words) names(option string) []string {
	if !w.has(option) {
		return nil
	}
	return strings.Split(w.options[option], ",")
}

func number(text string) int32 {
	n, _ := strconv.ParseInt(text, 10, 32) // A number that is left out is 0.
	return int32(n)
}

func parseTime(text string) (time.Duration, error) {
	if text == "never" {
		return -time.Second, nil
	}
	return time.ParseDuration(text)
}

// duration, toggle and count give nil for an option that is left out.
func (w words) duration(option string) *durationpb.Duration {
	d, err := parseTime(w.options[option])
	if err != nil {
		return nil
	}
	return durationpb.New(d)
}

func (w words) toggle(option string) *bool {
	if !w.has(option) {
		return nil
	}
	return new(w.options[option] == "on")
}

func (w words) count(option string) *int32 {
	if !w.has(option) {
		return nil
	}
	return new(number(w.options[option]))
}
