// Package brief keeps a message short, however many things it names.
package brief

import (
	"fmt"
	"strings"
)

// List joins the first few items, and counts the rest.
func List(items []string, separator string, shown int) string {
	if len(items) <= shown {
		return strings.Join(items, separator)
	}
	return fmt.Sprintf("%s%sand %d more", strings.Join(items[:shown], separator), separator, len(items)-shown)
}
