# promtool test rules deploy/prometheus/rules.test.yml
rule_files: [rules.yml]
evaluation_interval: 1m
tests:
  - name: one monitor of two stops, and its target is gone
    interval: 1m
    input_series:
      - series: streamdetect_shards{monitor="payments", instance="a", status="held"}
        values: 1x9 stale
      - series: streamdetect_shards{monitor="hosts", instance="b", status="held"}
        values: 1x180
    alert_rule_test:
      - {eval_time: 11m, alertname: StreamdetectStopped, exp_alerts: []}
      - eval_time: 12m
        alertname: StreamdetectStopped
        exp_alerts:
          - exp_labels: {monitor: payments, severity: critical}
            exp_annotations:
              summary: payments has stopped, so no incident can open. Start it, or read its log.
      - eval_time: 3h
        alertname: StreamdetectStopped
        exp_alerts:
          - exp_labels: {monitor: payments, severity: critical}
            exp_annotations:
              summary: payments has stopped, so no incident can open. Start it, or read its log.
      - {eval_time: 3h, alertname: StreamdetectAbsent, exp_alerts: []}

  - name: a standby takes over within a minute
    interval: 1m
    input_series:
      - series: streamdetect_shards{monitor="payments", instance="a", status="held"}
        values: 1x9 stale
      - series: streamdetect_shards{monitor="payments", instance="b", status="held"}
        values: 0x10 1x20
      - series: up{job="streamdetect", instance="a"}
        values: 1x9 0x20
    alert_rule_test:
      - {eval_time: 12m, alertname: StreamdetectStopped, exp_alerts: []}
      - {eval_time: 14m, alertname: StreamdetectMemberDown, exp_alerts: []}
      - eval_time: 15m
        alertname: StreamdetectMemberDown
        exp_alerts:
          - exp_labels: {job: streamdetect, instance: a, severity: warning}
            exp_annotations:
              summary: a does not answer. Read its log.

  - name: a standby is up, and never takes over
    interval: 1m
    input_series:
      - series: streamdetect_shards{monitor="payments", instance="a", status="held"}
        values: 1x9 stale
      - series: streamdetect_shards{monitor="payments", instance="b", status="held"}
        values: 0x30
    alert_rule_test:
      - eval_time: 12m
        alertname: StreamdetectStopped
        exp_alerts:
          - exp_labels: {monitor: payments, severity: critical}
            exp_annotations:
              summary: payments has stopped, so no incident can open. Start it, or read its log.

  - name: no monitor was ever scraped
    interval: 1m
    input_series:
      - series: up{job="other"}
        values: 1x10
    alert_rule_test:
      - {eval_time: 4m, alertname: StreamdetectAbsent, exp_alerts: []}
      - eval_time: 5m
        alertname: StreamdetectAbsent
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No monitor has been scraped for a day, if ever. Check the scrape config and `listen`.

  - name: the source goes away, which is not also reported as silence
    interval: 1m
    input_series:
      - series: streamdetect_source_up{monitor="payments"}
        values: 1 0 1 1 0x30
      - series: streamdetect_events_total{monitor="payments"}
        values: 7x34
    alert_rule_test:
      - {eval_time: 3m, alertname: StreamdetectSourceDown, exp_alerts: []}
      - eval_time: 6m
        alertname: StreamdetectSourceDown
        exp_alerts:
          - exp_labels: {monitor: payments, severity: critical}
            exp_annotations:
              summary: payments cannot reach its source.
      - {eval_time: 30m, alertname: StreamdetectNoEvents, exp_alerts: []}

  - name: a shard's state does not load
    interval: 1m
    input_series:
      - series: streamdetect_shards{monitor="payments", status="waiting"}
        values: 1 1 0 1x10
    alert_rule_test:
      - {eval_time: 7m, alertname: StreamdetectWaitingForState, exp_alerts: []}
      - eval_time: 8m
        alertname: StreamdetectWaitingForState
        exp_alerts:
          - exp_labels: {monitor: payments, severity: critical}
            exp_annotations:
              summary: payments cannot load a shard's state, and is not scoring it. Check Redis.

  - name: checkpoints stop
    interval: 1m
    input_series:
      - series: streamdetect_checkpoint_timestamp_seconds{monitor="payments"}
        values: 0+60x10 600x30
    alert_rule_test:
      - {eval_time: 25m, alertname: StreamdetectNotSaving, exp_alerts: []}
      - eval_time: 28m
        alertname: StreamdetectNotSaving
        exp_alerts:
          - exp_labels: {monitor: payments, severity: error}
            exp_annotations:
              summary: payments has saved nothing for 15 minutes. Check its storage and /healthz.

  - name: behind, but not in the history or with nothing unread
    interval: 1m
    input_series:
      - series: streamdetect_event_timestamp_seconds{monitor="payments"}
        values: 0x70
      - series: streamdetect_in_history{monitor="payments"}
        values: 1x29 0x40
      - series: streamdetect_source_lag_events{monitor="payments"}
        values: 500x49 0x20
    alert_rule_test:
      - {eval_time: 29m, alertname: StreamdetectBehind, exp_alerts: []}
      - eval_time: 45m
        alertname: StreamdetectBehind
        exp_alerts:
          - exp_labels: {monitor: payments, severity: warning}
            exp_annotations:
              summary: payments is over ten minutes behind, so its pages come late.
      - {eval_time: 55m, alertname: StreamdetectBehind, exp_alerts: []}

  - name: events stop, though one quiet shard is no fault
    interval: 1m
    input_series:
      - series: streamdetect_source_up{monitor="payments"}
        values: 1x60
      - series: streamdetect_events_total{monitor="payments", shard="0"}
        values: 0+100x30 3000x30
      - series: streamdetect_events_total{monitor="payments", shard="1"}
        values: 0x60
    alert_rule_test:
      - {eval_time: 30m, alertname: StreamdetectNoEvents, exp_alerts: []}
      - eval_time: 55m
        alertname: StreamdetectNoEvents
        exp_alerts:
          - exp_labels: {monitor: payments, severity: warning}
            exp_annotations:
              summary: payments has had no event for 15 minutes. Check the producers.

  - name: a destination is down
    interval: 1m
    input_series:
      - series: streamdetect_deliveries_pending{monitor="payments", destination="slack-1"}
        values: 3 0 2x10
    alert_rule_test:
      - {eval_time: 6m, alertname: StreamdetectDeliveriesStuck, exp_alerts: []}
      - eval_time: 7m
        alertname: StreamdetectDeliveriesStuck
        exp_alerts:
          - exp_labels: {monitor: payments, destination: slack-1, severity: critical}
            exp_annotations:
              summary: payments has pages waiting for slack-1, which is down or slow.

  - name: a change is refused, whereas folding loses nothing
    interval: 1m
    input_series:
      - series: streamdetect_deliveries_total{monitor="payments", destination="slack-1", outcome="folded"}
        values: 0+1x40
      - series: streamdetect_deliveries_total{monitor="payments", destination="slack-1", outcome="refused"}
        values: 0x9 1x30
    alert_rule_test:
      - {eval_time: 9m, alertname: StreamdetectDeliveriesLost, exp_alerts: []}
      - eval_time: 10m
        alertname: StreamdetectDeliveriesLost
        exp_alerts:
          - exp_labels: {monitor: payments, destination: slack-1, severity: error}
            exp_annotations:
              summary: payments lost a change meant for slack-1. Read its log.
      - {eval_time: 30m, alertname: StreamdetectDeliveriesLost, exp_alerts: []}

  - name: a field stops being a number, whereas a filter may take any share
    interval: 1m
    input_series:
      - series: streamdetect_own_alerts_firing{monitor="payments", shard="0", problem="not_a_number"}
        values: 0x9 1x10 0x5
      - series: streamdetect_own_alerts_firing{monitor="payments", shard="0", problem="failing_saves"}
        values: 1x26
      - series: streamdetect_watch_events_total{monitor="hosts", watch="errors", outcome="filtered"}
        values: 0x5 0+1000x20
    alert_rule_test:
      - {eval_time: 14m, alertname: StreamdetectBlind, exp_alerts: []}
      - eval_time: 15m
        alertname: StreamdetectBlind
        exp_alerts:
          - exp_labels: {monitor: payments, problem: not_a_number, severity: error}
            exp_annotations:
              summary: payments cannot score many of its events (not_a_number). Its page says why.
      - {eval_time: 22m, alertname: StreamdetectBlind, exp_alerts: []}
