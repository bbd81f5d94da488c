// Package leftovers is "gavel clean": it finds what jobs have left beside their outputs, and removes what no job can need.
//
// A writer's files are removed only on proof, which is gathered in this order:
//
//  1. The files are listed. So each belongs to a run that began before the cluster is asked in step 2.
//  2. The writer's own cluster says that its stage has stopped, or that its run is gone. Neither is ever undone.
//  3. The output's log does not end in the writer's unfinished publish, and no paused driver can still append one.
//
// Each of these stays true once it is shown, so nothing is locked: a cleaner may be killed, or run beside another. Start
// reading at clean.go.
package leftovers
