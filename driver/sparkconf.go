package driver

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/fsm"
)

// SetSparkConf fills Settings and ExcludeOnFailure from Spark's and EMR's keys, in Spark's notation. It ignores other
// keys. After an error, which names each bad key, the options are as they were.
func (o *Options) SetSparkConf(conf map[string]string) error {
	c := &sparkConf{values: conf}
	s := proto.CloneOf(cmp.Or(o.Settings, &gavelv1.JobSettings{}))
	c.flag("spark.blacklist.decommissioning.enabled", func(v bool) { s.BlacklistDecommissioning = &v })
	c.time("spark.blacklist.decommissioning.timeout", "s", func(v time.Duration) { s.BlacklistDecommissioningTimeout = durationpb.New(v) })
	c.time("spark.decommissioning.timeout.threshold", "s", func(v time.Duration) { s.DecommissioningTimeoutThreshold = durationpb.New(v) })
	c.flag("spark.resourceManager.cleanupExpiredHost", func(v bool) { s.CleanupExpiredHost = &v })
	c.flag("spark.stage.attempt.ignoreOnDecommissionFetchFailure", func(v bool) { s.IgnoreDecommissionFetchFailure = &v })
	c.time("spark.gavel.drainGrace", "s", func(v time.Duration) { s.DrainGrace = durationpb.New(v) })
	c.countTo(fsm.MaxStageAttempts, "spark.stage.maxConsecutiveAttempts", func(v int32) { s.MaxConsecutiveStageAttempts = &v })
	c.countTo(fsm.MaxStageAttempts, "spark.stage.maxAttempts", func(v int32) { s.MaxStageAttempts = &v })

	x, enabled := *cmp.Or(o.ExcludeOnFailure, &ExcludeOnFailure{}), o.ExcludeOnFailure != nil
	for _, prefix := range []string{"spark.blacklist.", "spark.excludeOnFailure."} { // The newer spelling wins.
		c.flag(prefix+"enabled", func(v bool) { enabled = v })
		c.count(prefix+"task.maxTaskAttemptsPerExecutor", func(v int32) { x.TaskAttemptsPerExecutor = int(v) })
		c.count(prefix+"task.maxTaskAttemptsPerNode", func(v int32) { x.TaskAttemptsPerHost = int(v) })
		c.count(prefix+"stage.maxFailedTasksPerExecutor", func(v int32) { x.StageTasksPerExecutor = int(v) })
		c.count(prefix+"stage.maxFailedExecutorsPerNode", func(v int32) { x.StageExecutorsPerHost = int(v) })
		c.count(prefix+"application.maxFailedTasksPerExecutor", func(v int32) { x.JobTasksPerExecutor = int(v) })
		c.count(prefix+"application.maxFailedExecutorsPerNode", func(v int32) { x.JobExecutorsPerHost = int(v) })
		c.time(prefix+"timeout", "ms", func(v time.Duration) { x.Timeout = max(v, 1) }) // Zero would mean the default.
		c.flag(prefix+"application.fetchFailure.enabled", func(v bool) { x.FetchFailure = v })
	}
	if c.err != nil {
		return c.err
	}
	if o.Settings, o.ExcludeOnFailure = s, nil; enabled {
		o.ExcludeOnFailure = &x
	}
	return nil
}

type sparkConf struct {
	values map[string]string
	err    error
}

func (c *sparkConf) read(key, want string, parse func(text string) bool) {
	if text, given := c.values[key]; given && !parse(strings.ToLower(strings.TrimSpace(text))) {
		c.err = errors.Join(c.err, fmt.Errorf("%s is %.100q, and must be %s", key, text, want))
	}
}

func (c *sparkConf) flag(key string, set func(bool)) {
	c.read(key, "true or false", func(text string) bool {
		set(text == "true")
		return text == "true" || text == "false"
	})
}

func (c *sparkConf) count(key string, set func(int32)) {
	c.countTo(math.MaxInt32, key, set)
}

func (c *sparkConf) countTo(most int64, key string, set func(int32)) {
	c.read(key, fmt.Sprintf("a whole number from 1 to %d", most), func(text string) bool {
		n, err := strconv.ParseInt(text, 10, 32)
		set(int32(n))
		return err == nil && n > 0 && n <= most
	})
}

var (
	sparkTime  = regexp.MustCompile(`^([0-9]+)([a-z]*)$`)
	sparkUnits = map[string]time.Duration{
		"us": time.Microsecond, "ms": time.Millisecond, "s": time.Second, "m": time.Minute, "min": time.Minute, "h": time.Hour, "d": 24 * time.Hour,
	}
)

func (c *sparkConf) time(key, bareUnit string, set func(time.Duration)) {
	c.read(key, "a time such as 20s, 10min or 1h", func(text string) bool {
		parts := sparkTime.FindStringSubmatch(text)
		if parts == nil {
			return false
		}
		n, err := strconv.ParseInt(parts[1], 10, 64)
		unit := sparkUnits[cmp.Or(parts[2], bareUnit)]
		set(time.Duration(n) * unit)
		return err == nil && unit != 0 && n <= math.MaxInt64/int64(unit)
	})
}
