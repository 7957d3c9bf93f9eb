watches:
  web-beacon:             # requests like clockwork to one name, whichever addresses it has
    where: "outbound and status != null"
    by: [source, site]
    method: beacon
    fields: [request_size]
    categories: [site]
    statistic_threshold: 8
    max_entities: 100000
    adopt_after: never
    resolve_after: 1d
    show: [destination, port, path]
