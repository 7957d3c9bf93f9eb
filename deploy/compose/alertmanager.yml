route:
  receiver: on-call
  group_by: [monitor, incident_group]  # one notification for an incident and the members of its group
  group_wait: 10s
  group_interval: 1m  # at over 5m, a short incident can notify nobody
receivers:
  # Alerts show at http://localhost:9093, and page nobody until this has pagerduty_configs, slack_configs or the like.
  - name: on-call
