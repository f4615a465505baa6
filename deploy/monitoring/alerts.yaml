# Prometheus alert rules. Every callback replica reports the same gauges, hence `max by`.
# The thresholds assume the default `sweep_every`.
groups:
  - name: recheck
    rules:
      - alert: RecheckParked
        expr: max by (topic, consumer) (recheck_parked_messages) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.topic }}/{{ $labels.consumer }} has {{ $value }} parked messages"
          description: "See why with `recheck parked list`."
      - alert: RecheckDeadLetters
        expr: max(recheck_dead_letters) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} unreadable messages are kept with their bytes"
          description: "See `recheck parked list`."
      - alert: RecheckLag
        expr: max by (topic, consumer) (recheck_oldest_pending_seconds) > 300
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.topic }}/{{ $labels.consumer }} has a message pending for {{ $value | humanizeDuration }}"
          description: "See `recheck status`; with a deep queue, add consumer replicas."
      - alert: RecheckNoConsumer
        expr: max by (topic, consumer) (recheck_consumer_replicas) == 0 unless max by (topic, consumer) (recheck_paused) == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.topic }}/{{ $labels.consumer }} has no consumer"
          description: "Start it. If it runs, `recheck status` says what it waits for."
      - alert: RecheckProducerUnreachable
        expr: max by (topic) (recheck_producer_reachable) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The producer of {{ $labels.topic }} does not answer, so nothing can be repaired"
          description: "Run `recheck doctor`."
      - alert: RecheckSweepStalled
        expr: max by (topic, consumer) (recheck_sweep_age_seconds) > 300 unless max by (topic, consumer) (recheck_producer_reachable) == 0
        labels: { severity: warning }
        annotations:
          summary: "No sweep of {{ $labels.topic }}/{{ $labels.consumer }} has come to its end for {{ $value | humanizeDuration }}"
          description: "Read the callback service's log."
      - alert: RecheckRelayStalled
        expr: max by (topic) (recheck_relay_lag_seconds) > 60
        labels: { severity: critical }
        annotations:
          summary: "The relay of {{ $labels.topic }} is {{ $value | humanizeDuration }} behind"
          description: "Read the producer's log."
      - alert: RecheckSource
        expr: max(recheck_alerts{kind="source"}) > 0
        labels: { severity: critical }
        annotations:
          summary: "A source may be hiding messages"
          description: "Run `recheck doctor`."
      - alert: RecheckTaskFailing
        expr: sum by (instance, task, subject) (rate(recheck_task_failures_total[1m])) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps failing at {{ $labels.task }} {{ $labels.subject }}"
          description: "Its log names the server that is away."
      - alert: RecheckCallbackDown
        expr: absent(recheck_dead_letters)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "No callback service is running, so nothing is repaired and no other alert can fire"
          description: "Start `recheck callback`."
