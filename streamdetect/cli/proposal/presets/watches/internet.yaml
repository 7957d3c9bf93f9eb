watches:
  internet-noise:         # the scanning and guessing that any public address gets: one rolling incident
    where: "inbound and (NOISE)"
    window: 1h
    early: false
    rule: "count() >= 10"
    reason: "routine scanning and guessing from the internet, {count()} attempts in 1h"
    severity: info
    resolve_after: 7d
    show: [source, destination, port]
