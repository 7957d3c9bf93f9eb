# NetFlow, as `nfdump -o csv` prints it. Flows have no id, so incidents show the source port.
time: "epoch(te) if dp != null else null"   # the summary at the end is no flow
id: sp
derive:
  source: sa
  destination: da
  port: dp
  # Each direction is a flow of its own. The client's is taken to be the one from the higher port.
  tcp: "pr in ['TCP', '6']"
  sent: "max(ibyt - 52 * ipkt, 0) if sp > dp else null"   # less the headers
  # The reply is out of sight, so the client's packets stand in for it. Only TCP shows whether there was one.
  received: "obyt if obyt > 0 else 200 * ipkt"
  seconds: td
  packets: ipkt
  answered: "tcp and sp > dp and 'S' in flg and 'P' in flg"
  unanswered: "tcp and 'S' in flg and 'A' not in flg"
