watches:
  dns-tunnel:             # data travels in the names, so each is new
    where: "from_home and public_name"
    by: [source, domain]
    window: 1h
    rule: "distinct(data_query) >= 30 or distinct(query) >= 500"
    show: [destination, port, query]
  generated-names:        # malware looks for its server under many names that nobody has registered
    where: "from_home and no_such_name and public_name"
    by: [source]
    window: 1h
    step: 30m
    rule: "distinct(domain) >= 25"
    show: [destination, port, domain]
