# Card payments, with fraud reported up to a week later. The fields are those of the Fraud Detection Handbook's data:
#
#   streamdetect scan 2018-*.csv.gz -c payments-with-labels.yaml --label TX_FRAUD --label-delay 7d
name: payments
time: TX_DATETIME
id: TRANSACTION_ID
labels:
  # source: kafka://localhost:9092/chargebacks   # each names the TRANSACTION_ID of a fraud; `scan` can read a file
  # time: reported                               # when the chargeback became known
  name: chargebacks
watches:
  spending:                  # needs no labels, so it also guards the first week
    fields: [TX_AMOUNT]
    by: [CUSTOMER_ID]
    direction: up
  fraud:
    method: supervised
    by: [CUSTOMER_ID]
    fields:
      - TX_AMOUNT
      - score(spending)
      # A compromised terminal shows only in the labels of its earlier payments. Spans short and long tell one that
      # is compromised now from one that was.
      - label_share(TERMINAL_ID over 1d)
      - label_share(TERMINAL_ID over 3d)
      - label_share(TERMINAL_ID over 10d)
      - label_share(TERMINAL_ID over 30d)
      - label_count(TERMINAL_ID over 1d)
      - label_count(CUSTOMER_ID over 7d)
    statistic_threshold: 0.5   # more likely fraud than not
