# For `promtool test rules`.
rule_files: [alerts.yaml]

tests:
  - name: two replicas make one alert, and a paused pair none
    interval: 1m
    input_series:
      - { series: 'recheck_dead_letters{instance="a"}', values: 0+0x10 }
      - { series: 'recheck_parked_messages{instance="a", topic="orders", consumer="billing"}', values: 80000+0x10 }
      - { series: 'recheck_parked_messages{instance="b", topic="orders", consumer="billing"}', values: 80000+0x10 }
      - { series: 'recheck_consumer_replicas{topic="orders", consumer="billing"}', values: 0+0x10 }
      - { series: 'recheck_consumer_replicas{topic="orders", consumer="search"}', values: 0+0x10 }
      - { series: 'recheck_paused{topic="orders", consumer="search"}', values: 1+0x10 }
    promql_expr_test:
      - expr: count by (alertname, consumer) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - { labels: '{alertname="RecheckParked", consumer="billing"}', value: 1 }
          - { labels: '{alertname="RecheckNoConsumer", consumer="billing"}', value: 1 }

  - name: an unreachable producer is not also a stalled sweep
    interval: 1m
    input_series:
      - { series: recheck_dead_letters, values: 0+0x10 }
      - { series: 'recheck_producer_reachable{topic="orders", consumer="billing"}', values: 0+0x10 }
      - { series: 'recheck_sweep_age_seconds{topic="orders", consumer="billing"}', values: 0+60x10 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 9m
        exp_samples: [{ labels: '{alertname="RecheckProducerUnreachable"}', value: 1 }]

  - name: a task is an alert while it keeps failing
    interval: 15s
    input_series:
      - { series: recheck_dead_letters, values: 0+0x40 }
      - { series: 'recheck_task_failures_total{task="relaying", subject="orders"}', values: 0+3x40 }
      - { series: 'recheck_task_failures_total{task="relaying", subject="refunds"}', values: 0+3x4 12+0x35 }
    promql_expr_test:
      - expr: count by (alertname, subject) (ALERTS{alertstate="firing"})
        eval_time: 9m
        exp_samples: [{ labels: '{alertname="RecheckTaskFailing", subject="orders"}', value: 1 }]

  - name: silence is an alert
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: [{ labels: '{alertname="RecheckCallbackDown"}', value: 1 }]
