noise: status in [400, 401, 403, 404]
watches:
  web-probing:            # a host asks for many pages that do not exist
    where: "from_home and status == 404"
    by: [source, site]
    window: 10m
    rule: "distinct(path) >= 50"
    reason: "asked for {distinct(path)} pages that do not exist in 10m"
    resolve_after: 6h
    show: [destination, port, path]
  web-guessing:           # a host is refused again and again. Some sign-in schemes begin each request with a 401
    where: "from_home and status != null"
    by: [source, site]
    window: 5m
    rule: "sum(status == 401) >= 30 and mean(status == 401) > 0.9"
    reason: "was refused as unauthorised (401) {sum(status == 401)} times in 5m"
    resolve_after: 6h
    show: [destination, port, path]
  web-guessed:            # a client on the internet is refused again and again, and is also let in
    where: "inbound and status in [200, 302, 401]"
    by: [source, site, path]
    window: 10m
    rule: "sum(status == 401) >= 20 and 0.8 < mean(status == 401) < 1"
    reason: "may have guessed a password: it was refused (401) {sum(status == 401)} times in 10m, and also let in"
    severity: critical
    show: [destination, port]
  request-flood:          # far more requests than a site usually gets
    where: "site != null"
    by: [site]
    window: 1m
    fields: [count()]
    method: baseline
    direction: up
    min_change: 1000
    max_entities: 50000
    show: [source, destination, port]
