# Card payments, one event each:
#   {"id": "p1", "ts": "2026-03-02T09:15:00Z", "card": "4000000000000002", "shop": 2, "country": "DE", "amount": 12.5,
#    "status": "ok"}
# Run it from the directory above this one, where the path of the table starts.
name: payments
source: kafka://localhost:9092/payments
time: ts
id: id                     # shown in every incident
budget: 1/week
sensitive: {card: last4}   # the full number reaches no alert, page or state
tables:
  shops: {file: examples/shops.csv, key: shop}
labels:
  source: kafka://localhost:9092/chargebacks   # each names the id of a fraud
group: {by: [shop]}        # whatever goes wrong at one shop, on any cards, is one page
derive:
  declined: "status != 'ok'"
watches:
  amount:                  # a payment far above that card's usual ones; a new card is compared with its country
    fields: [amount]
    by: [card]
    peers: [country]
    direction: up
    show: [shop]
  over-limit:              # from the first payment on, except at trusted shops
    rule: "amount > 10000 and coalesce(lookup(shops, shop, 'tier'), 'new') != 'trusted'"
    by: [card]
    show: [shop]
  new-and-big:             # a card's first payment in a country, if it is also large for that card
    rule: "first_seen(country) and score(amount) > 4"
    by: [card]
    show: [shop]
    severity: critical
  spree:                   # many payments on one card
    window: 1h
    step: 15m
    fields: [count()]
    by: [card]
    direction: up
    min_change: 5
    show: [shop]
  card-testing:            # stolen numbers tried out with small payments
    where: "amount < 5"
    window: 5m
    fields: [distinct(card)]
    by: [shop]
    direction: up
    min_change: 5
    severity: critical
  declines:                # an outage at a bank or a processor
    window: 15m
    fields: [sum(declined) / count()]
    by: [country]
    direction: up
    min_count: 20          # a share of a few payments means little
    show: [status]
  compromised-shop:        # payments at a shop whose earlier ones turned out to be fraud
    rule: "label_count(shop over 7d) >= 3"
    by: [shop]
