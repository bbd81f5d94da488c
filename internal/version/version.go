// Package version tells which Gavel this is.
package version

import "runtime/debug"

// release is also in .goreleaser.yaml and spark/pom.xml. deploy/package/check.sh fails if they differ.
const release = "0.2.0"

// String gives the release that this code belongs to or, between releases, the next one.
func String() string {
	return release
}

// Commit gives the git commit that the program was built from, or "unknown", as under "go run".
func Commit() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, setting := range info.Settings {
			if setting.Key == "vcs.revision" {
				return setting.Value[:min(len(setting.Value), 12)]
			}
		}
	}
	return "unknown"
}
