noise: unanswered or brief_session
watches:
  port-scan:              # a host tries many ports of another. Higher ports are mostly replies and traceroute
    where: "from_home and unanswered and port < 32768"
    by: [source, destination]
    window: 2m
    early: false
    rule: "distinct(port) >= 20"
    reason: "tried {distinct(port)} ports in 2m and got no answer"
    resolve_after: 6h
    show: [port]
  slow-port-scan:         # the same, with pauses
    where: "from_home and unanswered and port < 32768"
    by: [source, destination]
    window: 1d
    step: 6h
    rule: "distinct(port) >= 25 and sum(gap > 5) >= 25"
    reason: "slowly tried {distinct(port)} ports within a day and got no answer"
    show: [port]
  host-scan:              # a host tries one port of many others. A browser leaves many connections unused
    where: "from_home and unanswered"
    by: [source, port]
    window: 2m
    early: false
    rule: "distinct(destination) >= (100 if port in [80, 443] else 20)"
    reason: "tried {distinct(destination)} hosts in 2m and got no answer"
    resolve_after: 6h
    show: [destination]
  slow-host-scan:         # the same, with pauses. Web and time servers on the internet often fail to answer
    where: "from_home and unanswered and (to_home or port not in [53, 80, 123, 443])"
    by: [source, port]
    window: 1d
    step: 6h
    rule: "distinct(destination) >= 40 and sum(gap > 5) >= 40"
    reason: "slowly tried {distinct(destination)} hosts within a day and got no answer"
    show: [destination]
  flood:                  # a host opens connections that go unanswered, 20 a second
    where: "from_home and unanswered"
    by: [source, destination, port]
    window: 10s
    rule: "count() >= 200"
    reason: "opened {count()} connections in 10s that got no answer"
    resolve_after: 6h
  shared-flood:           # many hosts do so together, or the internet does. A scan tries each port only once or twice
    where: "to_home and unanswered"
    by: [destination]
    window: 10s
    rule: "count() >= 20 * distinct(port) and (count() >= 1000 or distinct(source) >= 10 and sum(from_home) >= 200)"
    reason: "was flooded with {count()} connections in 10s that it did not answer"
    resolve_after: 1h
    show: [source, port]
  packet-flood:           # one stream of packets that goes unanswered, in or out
    # TCP gives up after a few packets. Video may go one way over UDP, but seldom to the internet.
    where: "unanswered and packets_a_second >= 100"
    by: [source, destination]
    rule: "packets_a_second >= (100 if tcp and from_home else 500 if outbound else 2000)"
    reason: "sent {packets_a_second} packets a second that got no answer"
    resolve_after: 6h
    show: [port]
  surge:                  # far more answered connections than a host usually gets
    where: "answered and tcp"
    by: [destination]
    window: 1m
    fields: [count()]
    method: baseline
    direction: up
    min_change: 2000
    max_entities: 50000
    show: [source, port]
  guessing:               # a host tries passwords
    where: "from_home and brief_session"
    by: [source, port]
    window: 10m
    rule: "count() >= 30 and count() >= 10 * distinct(destination)"
    reason: "made {count()} sessions in 10m that ended about as soon as a failed login does"
    resolve_after: 6h
    show: [destination]
  guessed:                # many brief sessions from the internet, and then a long one
    where: "inbound and session"
    by: [source, destination, port]
    window: 6h
    step: 1h
    rule: "sum(received < 10000) >= 20 and max(received) >= 50000"
    reason: "may have guessed a password: {sum(received < 10000)} sessions in 6h were as brief as a failed login,
      but another received {max(received)} bytes"
    severity: critical
  beacon:                 # a host makes brief calls to the internet, like clockwork
    # DNS and NTP are regular by nature. An open web page polls too, but keeps each connection for a minute or more.
    where: "answered and seconds < 50 and outbound and port not in [53, 123]"
    by: [source, destination, port]
    method: beacon
    fields: [sent]
    categories: [destination, port]
    statistic_threshold: 8
    max_entities: 100000
    adopt_after: never
    resolve_after: 1d
  inbound-beacon:         # a host gets such calls, as a server that controls others does
    where: "answered and seconds < 50 and inbound and not session and port not in [53, 123]"
    by: [source, destination, port]
    method: beacon
    params: {longest: 800}    # seconds. Crawlers and feed readers come every quarter of an hour, or less often
    fields: [sent]
    categories: [source]
    statistic_threshold: 8
    max_entities: 100000
    adopt_after: never
    resolve_after: 1d
  retrying:               # a host keeps calling a server that does not answer, as malware does whose server is down
    where: "outbound and unanswered and tcp"
    by: [source, destination, port]
    window: 6h
    step: 2h
    rule: "sum(gap > 3) >= (500 if port in [80, 443] else 50)"
    reason: "keeps calling a server that does not answer, {sum(gap > 3)} times in 6h"
    resolve_after: 1d
  new-service:            # a host answers on a port for the first time. High ports at home come and go
    where: "to_home and answered and (port < 32768 or (inbound and tcp))"
    by: [destination]
    rule: "first_seen(port)"
    reason: "answered on port {port} for the first time"
    history: 1d
    show: [source]
  new-outbound-port:      # the first use of a port on the internet, by any host
    where: "outbound and answered and tcp"
    rule: "first_seen(port)"
    reason: "the first connection from this network to port {port} on the internet"
    history: 1d
    severity: info
    show: [source, destination]
  long-connection:        # the first connection of hours to an address, as remote control has. So have chat and VPNs
    where: "outbound and answered and seconds >= 3600"
    rule: "seconds >= 3600 and first_seen(destination)"
    reason: "the first connection of over an hour to {destination}, which lasted {seconds} seconds"
    history: 0
    severity: info
    show: [source, port]
  exfiltration:           # a host uploads 100 MB to one address. Mark a backup normal, and it stays quiet
    where: "outbound and sent > 4 * received and (answered or packets_a_second < 500)"
    by: [source, destination]
    window: 1h
    rule: "sum(sent) >= 100000000"
    reason: "uploaded {sum(sent)} bytes in 1h"
    resolve_after: 6h
    show: [port]
