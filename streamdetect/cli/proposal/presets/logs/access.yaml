# A web server's access log.
time: time
derive:
  source: client
  destination: "coalesce(host, 'this server')"
  port: "null"            # not logged
  to_home: "true"
  from_home: "coalesce(in_network(source, 'home'), false)"
  site: destination
