package report

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/gavel/gavel/jepsen/internal/history"
)

type outageTables struct {
	Each           []history.Outage
	ByKind         []kindRow
	Min            time.Duration
	Total, Longest time.Duration
}

// kindRow is one kind of fault. The row without Faults is for outages that began under none.
type kindRow struct {
	Kind            string
	Faults, Outages int
	Median, Longest time.Duration
}

// newOutageTables counts an outage once for each kind at its start, as nothing says which was the cause.
func newOutageTables(outages []history.Outage, faults []history.Fault) outageTables {
	tables := outageTables{Each: outages, Min: history.MinOutage}
	injected := map[string]int{}
	for _, f := range faults {
		injected[f.Kind]++
	}
	lengths := map[string][]time.Duration{}
	var unexplained []time.Duration
	for _, outage := range outages {
		length := outage.End - outage.Start
		tables.Total += length
		tables.Longest = max(tables.Longest, length)
		if len(outage.Faults) == 0 {
			unexplained = append(unexplained, length)
		}
		counted := map[string]bool{}
		for _, f := range outage.Faults {
			if !counted[f.Kind] {
				counted[f.Kind] = true
				lengths[f.Kind] = append(lengths[f.Kind], length)
			}
		}
	}
	for _, kind := range slices.Sorted(maps.Keys(injected)) {
		tables.ByKind = append(tables.ByKind, newKindRow(kind, injected[kind], lengths[kind]))
	}
	if len(unexplained) > 0 {
		tables.ByKind = append(tables.ByKind, newKindRow("no fault", 0, unexplained))
	}
	slices.SortStableFunc(tables.ByKind, func(a, b kindRow) int { return cmp.Compare(b.Longest, a.Longest) })
	return tables
}

func newKindRow(kind string, faults int, lengths []time.Duration) kindRow {
	row := kindRow{Kind: kind, Faults: faults, Outages: len(lengths)}
	if len(lengths) > 0 {
		slices.Sort(lengths)
		row.Median, row.Longest = percentile(lengths, 50), percentile(lengths, 100)
	}
	return row
}

// Percent is the width of a bar from start to end, where the longest outage fills the cell.
func (t outageTables) Percent(start, end time.Duration) int {
	return int(100 * (end - start) / t.Longest)
}

// percentile is by nearest rank, so it is always a value that occurred.
func percentile(sorted []time.Duration, percent int) time.Duration {
	return sorted[(len(sorted)*percent+99)/100-1]
}
