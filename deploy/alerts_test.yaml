# Each alert is silent at 4 minutes, while all is well, and fires by 20.
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="gavel",instance="a"}', values: 1x4 0x20}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 4m}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="GavelServerDown"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'gavel_has_leader{instance="a"}', values: 1x4 0x20}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 4m}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="GavelNoLeader"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'gavel_healthy_voters{instance="a"}', values: 3x4 2x20}
      - {series: 'gavel_voters{instance="a"}', values: 3x25}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 4m}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="GavelVoterUnhealthy"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'gavel_leader_changes_total{instance="a"}', values: 1x4 2+1x20}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 4m}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="GavelFrequentElections"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'gavel_log_write_duration_seconds_bucket{instance="a",le="0.064"}', values: 0+10x4 40x20}
      - {series: 'gavel_log_write_duration_seconds_bucket{instance="a",le="0.256"}', values: 0+10x25}
      - {series: 'gavel_log_write_duration_seconds_bucket{instance="a",le="+Inf"}', values: 0+10x25}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 4m}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="GavelSlowDisk"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'gavel_state_bytes{instance="a"}', values: 10x4 90x20}
      - {series: 'gavel_quota_bytes{instance="a"}', values: 100x25}
      - {series: 'gavel_is_leader{instance="a"}', values: 1x25}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 4m}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="GavelQuotaNearlyFull"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'gavel_overloaded_total{instance="a",resource="bytes"}', values: 0x4 1+1x20}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 4m}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="GavelOverloaded"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'gavel_alarms{instance="a"}', values: 0x4 1x20}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 4m}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="GavelAgentsSilent"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'gavel_silent_agents{instance="a"}', values: 0x4 3x20}
      - {series: 'gavel_is_leader{instance="a"}', values: 1x25}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 4m}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="GavelHostsAboutToBeLost"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'gavel_certificate_expiry_timestamp_seconds{instance="a"}', values: 2592600x25}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 4m}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="GavelCertificateExpiring"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'gavel_credentials_stale{instance="a"}', values: 0x4 1x20}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 4m}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="GavelCredentialsStale"}', value: 1}]
