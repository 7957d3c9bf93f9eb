# sshd's lines in syslog.
time: time
id: pid
derive:
  sshd: "message if starts_with(program, 'sshd') else null"
  # A client chooses its user name, so only the last address in a line can be trusted.
  source: 'extract(sshd, "^(?:message repeated .*)?(?:Failed|Accepted|Invalid user) .*from (\S+)")'
  destination: host
  port: "null"            # not logged
  to_home: "true"
  from_home: "coalesce(in_network(source, 'home'), false)"
  user: 'extract(sshd, "(?:for invalid user|Invalid user|for) (\S+) from")'
  logged_in: "user if starts_with(sshd, 'Accepted ') else null"
  failed_logins: 'coalesce(extract(sshd, "^message repeated (\d+) times: . Failed (?:password|keyboard)"),
    extract(sshd, "^(Failed password|Failed keyboard|Invalid user)") != null) if source != null else null'
