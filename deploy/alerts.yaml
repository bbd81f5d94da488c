# Prometheus alert rules. They expect the servers to be scraped as the job "gavel".
groups:
  - name: gavel
    rules:
      - alert: GavelServerDown
        expr: up{job="gavel"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} does not answer.'
      - alert: GavelNoLeader
        expr: gavel_has_leader == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} knows of no leader. "gavel status" shows why.'
      - alert: GavelVoterUnhealthy
        expr: gavel_healthy_voters < gavel_voters
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'A voter is down or behind. "gavel member list" shows which one.'
      - alert: GavelFrequentElections
        expr: increase(gavel_leader_changes_total[15m]) > 5
        labels: {severity: warning}
        annotations:
          summary: 'The leader keeps changing. Check the disks and the network, or raise --election-timeout.'
      - alert: GavelSlowDisk
        expr: histogram_quantile(0.99, rate(gavel_log_write_duration_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} takes over 100 ms to sync its log.'
      - alert: GavelQuotaNearlyFull
        expr: gavel_state_bytes / gavel_quota_bytes > 0.8 and gavel_is_leader == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'The replicated state is past 80% of its quota. Finish or delete jobs, or raise --quota.'
      - alert: GavelOverloaded
        expr: sum without (resource) (rate(gavel_overloaded_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} keeps refusing requests because it has reached one of its limits.'
      - alert: GavelAgentsSilent
        expr: gavel_alarms > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: 'The leader has raised an alarm. "gavel status" shows it.'
      - alert: GavelHostsAboutToBeLost
        expr: gavel_silent_agents > 0 and gavel_is_leader == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: '{{ $value }} agents have fallen silent. Their hosts take no tasks, and will be declared lost after --silent-lost-after.'
      - alert: GavelCertificateExpiring
        expr: gavel_certificate_expiry_timestamp_seconds - time() < 30 * 86400
        labels: {severity: warning}
        annotations:
          summary: 'The certificate of {{ $labels.instance }} expires within 30 days.'
      - alert: GavelCredentialsStale
        expr: gavel_credentials_stale == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} cannot load its new credentials. Its log says why.'
