# The monitor of the simulated payments. It pages nobody.
name: demo
source: kafka://kafka:19092/demo-payments
scores: kafka://kafka:19092/demo-scores
state: {redis: "redis://redis:6379/0", password: "${REDIS_PASSWORD}"}
listen: 0.0.0.0:9464
token: ${STREAMDETECT_TOKEN}
public_url: http://localhost:9465
time: ts
id: id
derive:
  declined: "status != 'ok'"
watches:
  amount: {fields: [amount], by: [card], peers: [segment], direction: up}
  bank-declines: {window: 5m, fields: [mean(declined)], by: [bank], direction: up, export: true}
  bank-traffic: {window: 5m, fields: [count()], by: [bank], export: true}
