groups:
  - name: millrace
    rules:
      # Every other rule falls silent when the process does, since its series vanish.
      - alert: MillraceDown
        expr: up == 0 and on (job, instance) max_over_time(millrace_build_info[1d])
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The status port of {{ $labels.instance }} does not answer.
      - alert: MillraceNotReady
        expr: millrace_ready == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The process at {{ $labels.instance }} is not ready; its /readyz says why.
      - alert: MillracePoolDown
        expr: millrace_pool_serving_backends == 0 unless millrace_pool_original_destination == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: Pool {{ $labels.pool }} has no usable backend, or none at all; see millrace ctl backend.
      - alert: MillraceBackendFailing
        expr: sum without (state) (millrace_backend_state{state=~"down|ejected"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Backend {{ $labels.backend }} of pool {{ $labels.pool }} is down or ejected.
      - alert: MillraceClientsFailing
        expr: |
          sum without (reason) (rate(millrace_listener_endings_total{reason=~"connect_failed|connect_timeout|backend_tls_failed|no_backend|queue_full|queue_timeout|out_of_resources"}[5m]))
            > 0.01 * rate(millrace_listener_sessions_total[5m])
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Over 1% of the clients of listener {{ $labels.listener }} reach no backend.
      - alert: MillraceNameUnresolved
        expr: millrace_pool_unresolved_names > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Pool {{ $labels.pool }} has a name that does not resolve.
      - alert: MillraceNearlyFull
        expr: millrace_open_sessions > 0.9 * millrace_max_connections
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Over 90% of max_connections is in use.
      - alert: MillraceMemoryShort
        expr: millrace_memory_reserved_bytes > 0.9 * millrace_memory_budget_bytes
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Over 90% of the memory budget is in use. Sessions are slowed, and new ones may wait.
      - alert: MillraceWorkerStalled
        expr: millrace_worker_advancing == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: Worker {{ $labels.worker }} does not advance.
      - alert: MillraceWorkerSaturated
        expr: rate(millrace_worker_cpu_seconds_total[5m]) > 0.9
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Worker {{ $labels.worker }} uses over 90% of its core.
      - alert: MillraceLogLinesDropped
        expr: increase(millrace_log_dropped_lines_total[10m]) + increase(millrace_access_log_dropped_lines_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: Log lines are being dropped.
      - alert: MillraceReloadFailed
        expr: millrace_last_reload_failed == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The last reload failed, so an older config serves, and a restart may not work.
      # In its last 14 days or the last fifth of its life, whichever is shorter.
      - alert: MillraceCertificateExpiring
        expr: |
          millrace_certificate_expiry_timestamp_seconds - time() >= 0
            < clamp_max((millrace_certificate_expiry_timestamp_seconds - millrace_certificate_start_timestamp_seconds) / 5, 14 * 86400)
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.name }} ({{ $labels.kind }}) in {{ $labels.file }} expires in {{ $value | humanizeDuration }}."
      - alert: MillraceCertificateInvalid
        expr: millrace_certificate_expiry_timestamp_seconds < time() or millrace_certificate_start_timestamp_seconds > time()
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.name }} ({{ $labels.kind }}) in {{ $labels.file }} has expired, or is not valid yet."
