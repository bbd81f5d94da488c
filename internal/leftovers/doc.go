// Package leftovers is "gavel clean": it finds what jobs have left beside their outputs, and removes what none can need.
//
// A writer's files are removed only on proof, which is gathered in this order:
//
//  1. The files are listed. So each is from a run that had begun before Gavel is asked.
//  2. The writer's own cluster says that its stage has stopped, or that its run is gone. Neither is ever undone.
//  3. The output's log does not end in the writer's unfinished publish, and no paused driver can still append one.
//
// Each proof stays true, so nothing is locked, and a cleaner may be killed or meet another. Start at clean.go.
package leftovers
