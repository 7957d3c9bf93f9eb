# What a monitor cannot report itself, or may report unheard. Its incidents and its own alerts go straight to its destinations.
groups:
  - name: streamdetect
    rules:
      # Not by `up`: a deleted pod leaves no target to be down, and a standby that is up may be reading nothing.
      - alert: StreamdetectStopped
        expr: |
          group by (monitor) (last_over_time(streamdetect_shards[1d]))
            unless sum by (monitor) (streamdetect_shards{status="held"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.monitor }} has stopped, so no incident can open. Start it, or read its log."

      - alert: StreamdetectAbsent
        expr: absent_over_time(streamdetect_shards[1d])
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No monitor has been scraped for a day, if ever. Check the scrape config and `listen`.

      - alert: StreamdetectMemberDown
        expr: up{job="streamdetect"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer. Read its log."

      - alert: StreamdetectSourceDown
        expr: min by (monitor) (streamdetect_source_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.monitor }} cannot reach its source."

      - alert: StreamdetectWaitingForState
        expr: sum by (monitor) (streamdetect_shards{status="waiting"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.monitor }} cannot load a shard's state, and is not scoring it. Check Redis."

      - alert: StreamdetectNotSaving
        expr: time() - min by (monitor) (streamdetect_checkpoint_timestamp_seconds) > 900
        for: 1m
        labels: {severity: error}
        annotations:
          summary: "{{ $labels.monitor }} has saved nothing for 15 minutes. Check its storage and /healthz."

      # With nothing unread, old event times are the producer's doing.
      - alert: StreamdetectBehind
        expr: |
          time() - min by (monitor) (streamdetect_event_timestamp_seconds unless streamdetect_in_history == 1) > 600
            unless sum by (monitor) (streamdetect_source_lag_events) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.monitor }} is over ten minutes behind, so its pages come late."

      - alert: StreamdetectNoEvents
        expr: |
          sum by (monitor) (rate(streamdetect_events_total[5m])) == 0
            and min by (monitor) (streamdetect_source_up) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.monitor }} has had no event for 15 minutes. Check the producers."

      # The monitor also sends this itself, but only to the destinations whose `match` takes its own alerts.
      - alert: StreamdetectBlind
        expr: |
          sum by (monitor, problem) (
            streamdetect_own_alerts_firing{problem=~"rejected_events|absent_field|not_a_number|late_events|repeated_ids"}
          ) > 0
        for: 5m
        labels: {severity: error}
        annotations:
          summary: "{{ $labels.monitor }} cannot score many of its events ({{ $labels.problem }}). Its page says why."

      - alert: StreamdetectDeliveriesStuck
        expr: sum by (monitor, destination) (streamdetect_deliveries_pending) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.monitor }} has pages waiting for {{ $labels.destination }}, which is down or slow."

      - alert: StreamdetectDeliveriesLost
        expr: |
          sum by (monitor, destination) (increase(streamdetect_deliveries_total{outcome=~"refused|dropped"}[15m])) > 0
        labels: {severity: error}
        annotations:
          summary: "{{ $labels.monitor }} lost a change meant for {{ $labels.destination }}. Read its log."
