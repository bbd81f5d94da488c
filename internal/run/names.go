package run

import (
	"cmp"
	"fmt"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gavel/gavel/driver"
)

// DefaultName is the template that gives part-00000, part-00001 and so on.
const DefaultName = "part-{index}"

var templateField = regexp.MustCompile(`\{[^{}]*\}`)

// checkTemplate finds the mistakes in --name that do not depend on the inputs.
func checkTemplate(template string) error {
	for _, field := range templateField.FindAllString(template, -1) {
		if !slices.Contains([]string{"{index}", "{name}", "{stem}", "{path}", placeholder}, field) {
			return fmt.Errorf("--name has no field %q: use {index}, {name}, {stem} or {path}", field)
		}
	}
	if err := driver.CheckName(template); err != nil {
		return fmt.Errorf("--name: %w", err)
	}
	return nil
}

// outputNames fills in a template for each input.
func outputNames(template string, inputs []string) ([]string, error) {
	width := max(5, len(strconv.Itoa(len(inputs)-1))) // So that the names sort in input order.
	names := make([]string, len(inputs))
	firstUser := make(map[string]string, len(inputs))
	for i, input := range inputs {
		names[i] = templateField.ReplaceAllStringFunc(template, func(field string) string {
			base := filepath.Base(input)
			switch field {
			case "{index}":
				return fmt.Sprintf("%0*d", width, i)
			case "{name}":
				return base
			case "{stem}":
				return cmp.Or(strings.TrimSuffix(base, filepath.Ext(base)), base)
			default:
				return strings.TrimPrefix(path.Clean(input), "/")
			}
		})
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
