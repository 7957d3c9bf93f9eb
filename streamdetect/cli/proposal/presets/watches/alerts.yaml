noise: event_type == 'alert'
watches:
  signature:              # Suricata's own alerts on what a host does, or is sent in reply. 3 is the least severe
    where: "event_type == 'alert' and from_home"
    by: [source, alert.signature]
    rule: "alert.severity <= 2"
    reason: "set off this Suricata alert, of severity {alert.severity}"
    resolve_after: 6h
    show: [destination, port]
