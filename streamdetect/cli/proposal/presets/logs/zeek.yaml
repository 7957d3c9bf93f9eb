# Zeek's logs, tab-separated or JSON.
time: ts + duration       # a connection is logged when it ends
id: uid
derive:
  source: id.orig_h
  destination: id.resp_h
  has_ports: "proto in ['tcp', 'udp', '']"
  port: "id.resp_p if has_ports else proto"
  from_home: "in_network(source, 'home') or coalesce(local_orig in ['true', 'T'], false)"
  to_home: "in_network(destination, 'home', '224.0.0.0/3', 'ff00::/8')
    or coalesce(local_resp in ['true', 'T'], false)"
  # Zeek reckons bytes from sequence numbers, which can be wrong by gigabytes. The packets' sizes bound them.
  sent: "min(coalesce(orig_bytes, orig_ip_bytes), coalesce(orig_ip_bytes, orig_bytes))"
  received: "coalesce(max(resp_bytes, 0), 0)"
  seconds: "coalesce(max(duration, 0), 0)"
  packets: orig_pkts
  tcp: "proto in ['tcp', '']"
  # With ^ Zeek has guessed who began, as it must for a stray reply. After Sr, a refusal, the bytes mean nothing.
  opening: "extract(history, '^(\\^|Sr)')"
  # An upload may get no reply but the acknowledgement of its data.
  answered: "has_ports and opening == null
    and (coalesce(resp_bytes > 0, conn_state == 'SF', seconds > 0) or extract(history, 'D.*a') != null)"
  # Of ICMP, only pings count. Zeek writes their type as the source port.
  unanswered: "(conn_state != null or orig_ip_bytes != null) and coalesce(opening != '^', true)
    and (not answered if has_ports else id.orig_p in [8, 128] and received == 0)"
  query_type: qtype_name
  no_such_name: "rcode_name == 'NXDOMAIN'"
  site: "coalesce(host, destination) if uri != null else null"
  path: "extract(uri, '^[^?]*')"
  status: status_code
  request_size: "length(uri) + coalesce(request_body_len, 0)"
  self_signed: "extract(validation_status, 'self.signed') != null"
  logged_in: "'(unnamed)' if auth_success in ['true', 'T'] else null"
  failed_logins: "max(auth_attempts - (logged_in != null), 0)"
  user: "null"            # SSH encrypts it
