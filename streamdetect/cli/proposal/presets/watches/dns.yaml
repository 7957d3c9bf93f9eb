watches:
  dns-tunnel:             # data travels in the names, so each is new
    where: "from_home and public_name"
    by: [source, domain]
    window: 1h
    rule: "distinct(data_query) >= 30 or distinct(query) >= 500"
    reason: "may be tunnelling through DNS: it looked up {distinct(query)} different names in 1h,
      {distinct(data_query)} of them with room for data"
    resolve_after: 6h
    show: [destination, port, query]
  generated-names:        # malware looks for its server under many names that nobody has registered
    where: "from_home and no_such_name and public_name"
    by: [source]
    window: 1h
    step: 30m
    rule: "distinct(domain) >= 25"
    reason: "looked up names that do not exist in {distinct(domain)} different domains in 1h"
    resolve_after: 6h
    show: [destination, port, domain]
