package run

import (
	"cmp"
	"fmt"
	"path"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/gavel/gavel/driver"
)

// DefaultName is the template that gives part-00000, part-00001 and so on.
const DefaultName = "part-{index}"

var templateField = regexp.MustCompile(`\{[^{}]*\}`)

// outputNames fills in a template for each input.
func outputNames(template string, inputs []string) ([]string, error) {
	width := max(5, len(strconv.Itoa(len(inputs)-1))) // So that the names sort in input order.
	names := make([]string, len(inputs))
	firstUser := make(map[string]string, len(inputs))
	for i, input := range inputs {
		var unknown string
		names[i] = templateField.ReplaceAllStringFunc(template, func(field string) string {
			base := filepath.Base(input)
			switch field {
			case "{index}":
				return fmt.Sprintf("%0*d", width, i)
			case "{name}":
				return base
			case "{stem}":
				return cmp.Or(strings.TrimSuffix(base, filepath.Ext(base)), base)
			case "{path}", placeholder:
				return strings.TrimPrefix(path.Clean(input), "/")
			}
			unknown = field
			return field
		})
		if unknown != "" {
			return nil, fmt.Errorf("--name has no field %q: use {index}, {name}, {stem} or {path}", unknown)
		}
		if err := driver.CheckName(names[i]); err != nil {
			return nil, fmt.Errorf("--name, for input %q: %w", input, err)
		}
		if first, used := firstUser[names[i]]; used {
			return nil, fmt.Errorf("--name gives %q for both %q and %q: add {index} or {path}", names[i], first, input)
		}
		firstUser[names[i]] = input
	}
	return names, nil
}
