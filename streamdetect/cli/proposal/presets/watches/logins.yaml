noise: failed_logins > 0
watches:
  login-guessing:         # a host tries passwords, on one server or on many
    where: "from_home and failed_logins > 0"
    by: [source]
    window: 1h
    step: 15m
    rule: "sum(failed_logins) >= 20"
    reason: "failed to log in {sum(failed_logins)} times in 1h"
    resolve_after: 6h
    show: [destination, port, user]
  login-guessed:          # a client that fails again and again also gets in. A familiar one may mistype more often
    where: "failed_logins != null"
    by: [source]
    window: 6h
    step: 1h
    rule: "sum(failed_logins) >= 10 and sum(first_seen(destination, logged_in)) >= 1
      or sum(failed_logins) >= 50 and sum(logged_in != null) >= 1"
    reason: "may have guessed a password: it failed to log in {sum(failed_logins)} times in 6h, and also got in"
    history: 0
    max_entities: 50000
    severity: critical
    show: [destination, port, logged_in]
