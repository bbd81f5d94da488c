package protocol

import (
	"fmt"
	"strconv"
	"strings"
)

// A cluster that was restored or recovered has a new id: the original cluster's id, a dash, and the floor of its epochs.

// Lineage is the id that a cluster had when it was founded. Within one lineage, no epoch is given twice.
func Lineage(clusterID string) string {
	lineage, _, _ := strings.Cut(clusterID, "-")
	return lineage
}

// Successor is the id of a cluster that is rebuilt from another's data.
func Successor(clusterID string, floor uint64) string {
	return fmt.Sprintf("%s-%d", Lineage(clusterID), floor)
}

// Replaces tells whether one cluster was rebuilt in place of another.
func Replaces(later, earlier string) bool {
	return Lineage(later) == Lineage(earlier) && Floor(later) > Floor(earlier)
}

// Floor is 0 unless the cluster was rebuilt. Every epoch that the cluster has given out since then is above it.
func Floor(clusterID string) uint64 {
	_, text, _ := strings.Cut(clusterID, "-")
	floor, _ := strconv.ParseUint(text, 10, 64)
	return floor
}
