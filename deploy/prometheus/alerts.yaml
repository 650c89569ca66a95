# Prometheus alert rules. With the Prometheus Operator, put `groups` under a PrometheusRule's spec.
groups:
  - name: corral
    rules:
      - alert: CorralAbsent
        expr: absent(corral_ready == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No scheduler is ready, so batch pods are not being placed.
          description: Ask /readyz for the reason, and read the scheduler's log.
      - alert: CorralRestarting
        expr: changes(process_start_time_seconds[30m]) > 2 and on (job, instance) corral_build_info
        labels: {severity: warning}
        annotations:
          summary: The scheduler keeps restarting.
          description: The cause of each exit is the last thing in its log.
      - alert: CorralConfigurationRefused
        expr: corral_config_valid == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The ConfigMaps are invalid. An older configuration is in force, and a restart would fail.
          description: Run kubectl describe configmap yunikorn-configs for the cause.
      - alert: CorralHistoryDown
        expr: corral_history_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Usage is not being written, and will be lost once the backlog is full.
          description: Run corral usage for the cause.
      - alert: CorralUnhealthy
        expr: corral_healthy == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The health check fails, usually because a pod cannot be bound.
          description: /ws/v1/scheduler/healthcheck names the pod and the cause.
      - alert: CorralApiErrors
        expr: sum by (job, instance, action) (rate(corral_api_errors_total[5m])) > 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.action }} keeps failing at the API server."
          description: Look for "write failed" in the scheduler's log.
      - alert: CorralOverguaranteed
        expr: corral_config_overguaranteed > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: The queues are guaranteed more than the cluster has.
          description: The scheduler's log names the resource and both amounts.
      - alert: CorralLoopLagging
        expr: histogram_quantile(0.9, rate(corral_loop_lag_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The scheduler's event loop runs late, so decisions and probes are slow.
          description: Check whether its container is short of CPU.
      - alert: CorralQueueStalled
        expr: >-
          min_over_time(corral_queue_waiting_pods[1h]) > 0
          and increase(corral_queue_wait_seconds_count[1h]) == 0
          and corral_queue_waiting_pods offset 1h > 0
        labels: {severity: info}
        annotations:
          summary: "Queue {{ $labels.queue }} has had waiting pods for an hour, and none was placed."
          description: Run corral explain on one of them.
      - alert: CorralApplicationsRejected
        expr: increase(yunikorn_scheduler_application_submission_total{result="rejected"}[15m]) > 0
        labels: {severity: info}
        annotations:
          summary: Applications were rejected, and their pods failed.
          description: /ws/v1/partition/default/applications/rejected gives the reasons.
