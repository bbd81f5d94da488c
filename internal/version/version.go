// Package version tells which Gavel this is.
package version

import "runtime/debug"

const module = "github.com/gavel/gavel"

// String is the version of Gavel's module in this program, whether Gavel is the program or a library of it.
func String() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, m := range append(info.Deps, &info.Main) {
			if m.Path == module && m.Version != "" {
				return m.Version
			}
		}
	}
	return "(devel)"
}
