// Package script runs the test scripts in fsm/testdata against anything that answers calls.
//
// A script starts at a line "== title", on a new job held by driver A. Each step is "command -> outcome". The outcome
// is a verdict, a stage state, "ok", an error's code or an error's reason. s/0 is partition 0 of stage s, and A.1.2 is
// the attempt of driver A's epoch with stage attempt 1 and number 2. A driver's call comes from the driver that last
// acquired the job, or from the one in by=.
//
//	acquire B [replace=A]      -> yes or no
//	takeover B                    acquire, replacing the current driver; it must succeed
//	renew, release, finish [FAILED]
//	delete [run=A]             -> yes or no; the run is the first driver's unless given
//	start s PARTITIONS [attempt=N] [print=TEXT] [shuffle] [reset]
//	ask s/0 A.0.0                 CanCommit
//	commit s/0 A.0.0 [manifest=TEXT]
//	done s/0 A.0.0 REASON         TaskCompleted
//	discard s/0 A.0.0
//	move s/0 A.0.1 from=A.0.0 [manifest=TEXT]
//	seal s [plan=TEXT]         -> ok, followed by the plan if there is one
//	end s [result=TEXT], abort s
//	slots s                    -> the state, the result if any, and each slot as 0=A.0.0:manifest, or 0?A.0.0 if held
//
// A step is about the script's own job, called main, unless it has job=NAME. In the steps about hosts, the word "all"
// stands for every job. A time is counted from [Start], and a timeout may be "never".
//
//	acquire and takeover take the settings blacklist=, cleanup= and excuse= (on or off), blacklist-for=TIME,
//	threshold=TIME, grace=TIME, consecutive=N and attempts=N. ask, commit and move take host=h and generation=N.
//
//	host h                     -> the state, the generation and any deadline, as DECOMMISSIONING 1 until 1h; or unknown
//	decommission h [timeout=TIME] [source=TEXT] [id=TEXT] -> as host
//	recommission h [source=TEXT] [id=TEXT]                -> as host
//	release-host h [keep] [drain=N]                       -> as host; N counts the drains that the script has seen, from 1
//	bars h [all]               -> schedulable or barred, then each cause as CAUSE[:job][/executor][@deadline]
//	exclude h [all] [executor=TEXT] [timeout=TIME]        -> as bars
//	include h [all] [executor=TEXT]                       -> as bars
//	notices h                  -> each as source[:id]@start..deadline, or none
//	aliases h                  -> its other names, or none
//	waits h [own]              -> each job that the drain waits for, as job:outputs[:released][@end of grace], or none
//	watch [all] [only=g,h]     -> the hosts that changed since the last watch, or none
//	events [h]                 -> the job's or the host's events since this step last ran, as KIND[:count], or none
//	report SEQUENCE [note] [failed] [gave-up] -> ok; ReportJob with a note, a failed attempt or the run's failure
//	fetch s/0 A.0.0 reader=r [attempt=N] -> the count of failures, then "exhausted" if it is
//
// These steps need a [Leader]:
//
//	at TIME                    -> due if that time changes a host or ends a grace, else idle
//	lapse                      -> ok; the job's lease runs out
//	agent h NAME STATE [boot=N] [sequence=N] [notice=ID] [source=TEXT] [timeout=TIME] [aliases=g,h]
//	                           -> as host; notice=0 is "no notice"
package script
