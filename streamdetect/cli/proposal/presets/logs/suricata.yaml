# Suricata's eve.json. Each watch takes one event_type, and the others are passed over.
time: coalesce(flow.end, timestamp)
id: flow_id
derive:
  # The source is whoever began the exchange, even in a record about the reply.
  reply: "coalesce(direction == 'to_client' and event_type == 'alert', false)
    or coalesce(event_type == 'dns' and src_port == 53 and dest_port != 53, false)"
  source: "dest_ip if reply else src_ip"
  destination: "src_ip if reply else dest_ip"
  port: "coalesce(src_port if reply else dest_port, proto)"
  sent: "flow.bytes_toserver if event_type == 'flow' else null"
  received: flow.bytes_toclient
  seconds: flow.age
  packets: flow.pkts_toserver
  tcp: "proto == 'TCP'"
  # One packet back refuses a TCP connection, or only begins it.
  answered: "event_type == 'flow' and proto in ['TCP', 'UDP'] and flow.pkts_toclient > tcp"
  unanswered: "event_type == 'flow'
    and (not answered if proto in ['TCP', 'UDP'] else icmp_type in [8, 128] and received == 0)"
  query: "coalesce(dns.rrname, dns.queries[0].rrname) if event_type == 'dns' else null"
  query_type: "coalesce(dns.rrtype, dns.queries[0].rrtype)"
  no_such_name: "dns.rcode == 'NXDOMAIN'"
  site: "coalesce(http.hostname, destination) if event_type == 'http' else null"
  path: "extract(http.url, '^[^?]*')"
  status: "http.status if event_type == 'http' else null"
  request_size: "length(http.url)"
  server_name: "tls.sni if event_type == 'tls' else null"
  self_signed: "event_type == 'tls' and tls.subject == tls.issuerdn"
