# NetFlow, as newer versions of `nfdump -o csv` print it. Flows have no id, so incidents show the source port.
time: firstSeen + duration
id: srcPort
derive:
  source: srcAddr
  destination: dstAddr
  port: dstPort
  # Each direction is a flow of its own. The client's is taken to be the one from the higher port.
  tcp: "proto in ['TCP', '6'] and srcPort > dstPort"
  sent: "max(bytes - 52 * packets, 0) if srcPort > dstPort else null"   # less the headers
  # The reply is out of sight, so the client's packets stand in for it. Only TCP shows whether there was one.
  received: "200 * packets"
  seconds: duration
  answered: "tcp and packets > 3 and bytes > 64 * packets"
  unanswered: "tcp and packets <= 3 and bytes <= 64 * packets"
