watches:
  tls-beacon:             # calls like clockwork to one name. With no sizes to go by, it must outlast a working day
    where: "outbound and server_name != null"
    by: [source, server_name]
    method: beacon
    params: {lasting: 43200}
    categories: [server_name]
    statistic_threshold: 8
    max_entities: 100000
    adopt_after: never
    resolve_after: 1d
    show: [destination, port]
  self-signed:            # the first call to a server on the internet whose certificate nobody vouches for
    where: "outbound and self_signed"
    rule: "first_seen(destination)"
    reason: "the first call to {destination}, whose certificate is self-signed"
    history: 0
    severity: info
    show: [source, port, server_name]
