global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [rules.yml]
alerting:
  alert_relabel_configs:  # the demo pages nobody, even when it is stopped
    - {source_labels: [monitor], regex: demo, action: drop}
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]
scrape_configs:
  - job_name: streamdetect
    static_configs:
      - targets: ["monitor:9464"]
  - job_name: streamdetect-demo
    static_configs:
      - targets: ["demo-monitor:9464"]
