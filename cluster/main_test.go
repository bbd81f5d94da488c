package cluster_test

import (
	"os"
	"testing"

	"github.com/gavel/gavel/internal/testcluster"
)

func TestMain(m *testing.M) {
	os.Exit(testcluster.RunWaitingTests(m))
}
