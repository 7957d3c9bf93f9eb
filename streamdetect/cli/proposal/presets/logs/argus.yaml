# Argus's flows, as `ra -u -n -c , -s +dur +sbytes` prints them. They have no id, so incidents show the source port.
time: StartTime + Dur
id: Sport
derive:
  source: SrcAddr
  destination: DstAddr
  protocol: lower(Proto)
  port: "Dport if protocol in ['tcp', 'udp'] else protocol"
  sent: SrcBytes
  received: "TotBytes - SrcBytes"
  seconds: Dur
  packets: TotPkts
  tcp: "protocol == 'tcp'"
  # Argus reports a long TCP connection again and again. Only one of those records counts as a connection.
  connection: "protocol == 'udp' or extract(State, '^([A-Z]*S[A-Z]*_|REQ|ACC|FIN|RST|ECO)') != null"
  # Two bare TCP headers are no answer.
  answered: "connection and protocol in ['tcp', 'udp'] and received > 150 * tcp"
  unanswered: "connection and received <= 150 * tcp"
