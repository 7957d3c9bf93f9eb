watches:
  traffic:                # a surge or an outage
    window: 5m
    fields: [count()]
    method: series
    show: [source, path]
  errors:                 # the share of requests that fail
    window: 5m
    fields: [mean(status >= 500)]
    method: series
    direction: up
    show: [source, path]
