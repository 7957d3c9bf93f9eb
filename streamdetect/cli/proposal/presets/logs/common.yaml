# While a host's page fires, what else it does joins that page. Attacks come in bursts, so the rules that find them
# wait as long before they resolve.
group: {by: [source], within: 6h}
derive:
  from_home: "in_network(source, 'home')"
  to_home: "in_network(destination, 'home', '224.0.0.0/3', 'ff00::/8')"   # multicast too
  inbound: "to_home and not from_home"
  outbound: "from_home and not to_home"
  # FTP, SSH, Telnet, RDP and VNC. A session that ends within 10 kB has hardly got past the password.
  session: "answered and port in [21, 22, 23, 3389, 5900]"
  brief_session: "session and received < 10000"
  packets_a_second: "coalesce(packets / max(seconds, 10), 0)"
  domain: "registered_domain(query)"
  public_name: "not (ends_with(domain, '.arpa') or ends_with(domain, '.local'))"
  # A name that has room for data, or that asks for a record which has.
  data_query: "query if length(query) > length(domain) + 30
    or coalesce(query_type in ['NULL', 'TXT'], false) else null"
