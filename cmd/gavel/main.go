// Command gavel runs batch jobs with exactly-once output, and the servers that remember their commits.
package main

import (
	"os"

	"github.com/gavel/gavel/internal/cli"
)

func main() {
	os.Exit(cli.Program{Stdout: os.Stdout, Stderr: os.Stderr}.Run(os.Args[1:]))
}
