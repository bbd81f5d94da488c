package driver_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/driver"
)

func fromSpark(t *testing.T, conf map[string]string) (o driver.Options) {
	t.Helper()
	require.NoError(t, o.SetSparkConf(conf))
	return o
}

func TestEachSparkKeySetsItsOwnSetting(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		key, value string
		want       *gavelv1.JobSettings
	}{
		{"spark.blacklist.decommissioning.enabled", " FALSE ", &gavelv1.JobSettings{BlacklistDecommissioning: new(false)}},
		{"spark.blacklist.decommissioning.timeout", "90", &gavelv1.JobSettings{BlacklistDecommissioningTimeout: durationpb.New(90 * time.Second)}},
		{"spark.decommissioning.timeout.threshold", "5", &gavelv1.JobSettings{DecommissioningTimeoutThreshold: durationpb.New(5 * time.Second)}},
		{"spark.resourceManager.cleanupExpiredHost", "true", &gavelv1.JobSettings{CleanupExpiredHost: new(true)}},
		{"spark.stage.attempt.ignoreOnDecommissionFetchFailure", "false", &gavelv1.JobSettings{IgnoreDecommissionFetchFailure: new(false)}},
		{"spark.stage.maxConsecutiveAttempts", "7", &gavelv1.JobSettings{MaxConsecutiveStageAttempts: new(int32(7))}},
		{"spark.stage.maxAttempts", "10000", &gavelv1.JobSettings{MaxStageAttempts: new(int32(10000))}},
		{"spark.executor.memory", "4g", &gavelv1.JobSettings{}},
		{"spark.excludeOnFailure.timeout", "1h", &gavelv1.JobSettings{}},
	} {
		got := fromSpark(t, map[string]string{c.key: c.value})
		require.True(t, proto.Equal(c.want, got.Settings), "%s gave {%v}", c.key, got.Settings)
		require.Nil(t, got.ExcludeOnFailure, c.key)
	}
}

func TestSparkKeysForExclusionInBothSpellings(t *testing.T) {
	t.Parallel()
	for _, prefix := range []string{"spark.excludeOnFailure.", "spark.blacklist."} {
		require.Equal(t, &driver.ExcludeOnFailure{
			TaskAttemptsPerExecutor: 3, TaskAttemptsPerHost: 4, StageTasksPerExecutor: 5, StageExecutorsPerHost: 6,
			JobTasksPerExecutor: 7, JobExecutorsPerHost: 8, Timeout: 9 * time.Millisecond, FetchFailure: true,
		}, fromSpark(t, map[string]string{
			prefix + "enabled":                               "true",
			prefix + "task.maxTaskAttemptsPerExecutor":       "3",
			prefix + "task.maxTaskAttemptsPerNode":           "4",
			prefix + "stage.maxFailedTasksPerExecutor":       "5",
			prefix + "stage.maxFailedExecutorsPerNode":       "6",
			prefix + "application.maxFailedTasksPerExecutor": "7",
			prefix + "application.maxFailedExecutorsPerNode": "8",
			prefix + "timeout":                               "9",
			prefix + "application.fetchFailure.enabled":      "true",
		}).ExcludeOnFailure)
	}
	require.Nil(t, fromSpark(t, map[string]string{"spark.blacklist.enabled": "true", "spark.excludeOnFailure.enabled": "false"}).ExcludeOnFailure)
}

func TestSparkTimes(t *testing.T) {
	t.Parallel()
	const key = "spark.decommissioning.timeout.threshold"
	for text, want := range map[string]time.Duration{
		"0": 0, "7us": 7 * time.Microsecond, "7ms": 7 * time.Millisecond, "007S": 7 * time.Second,
		"7m": 7 * time.Minute, "7min": 7 * time.Minute, "7h": 7 * time.Hour, "7d": 7 * 24 * time.Hour,
	} {
		require.Equal(t, want, fromSpark(t, map[string]string{key: text}).Settings.GetDecommissioningTimeoutThreshold().AsDuration(), text)
	}
	for _, text := range []string{"", "s", "-1s", "1.5h", "1h30m", "7 s", "7w", "106752d", "99999999999999999999"} {
		require.ErrorContains(t, new(driver.Options).SetSparkConf(map[string]string{key: text}), key, text)
	}
}

func TestSparkConfAddsToTheOptionsOrNamesEachBadKeyAndChangesNothing(t *testing.T) {
	t.Parallel()
	o := driver.Options{Settings: &gavelv1.JobSettings{MaxStageAttempts: new(int32(9))}, ExcludeOnFailure: &driver.ExcludeOnFailure{TaskAttemptsPerHost: 9}}
	bad := map[string]string{
		"spark.blacklist.decommissioning.enabled":            "yes",
		"spark.stage.maxAttempts":                            "10001",
		"spark.stage.maxConsecutiveAttempts":                 "0",
		"spark.excludeOnFailure.task.maxTaskAttemptsPerNode": "2147483648",
		"spark.blacklist.stage.maxFailedTasksPerExecutor":    "two",
	}
	err := o.SetSparkConf(bad)
	for key := range bad {
		require.ErrorContains(t, err, key)
	}
	require.NoError(t, o.SetSparkConf(map[string]string{"spark.excludeOnFailure.timeout": "1s"}))
	require.True(t, proto.Equal(&gavelv1.JobSettings{MaxStageAttempts: new(int32(9))}, o.Settings), o.Settings)
	require.Equal(t, &driver.ExcludeOnFailure{TaskAttemptsPerHost: 9, Timeout: time.Second}, o.ExcludeOnFailure)
}
