# One machine's whole stack. docs/reference/deploy.md says how to start it.
name: streamdetect

x-service: &service
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]
  logging: {driver: local}

services:
  monitor: &monitor
    <<: *service
    build: &build {context: ../.., dockerfile: deploy/Dockerfile}
    environment:
      REDIS_PASSWORD: &redis-password ${REDIS_PASSWORD:?run deploy/compose/make-secrets first}
      STREAMDETECT_TOKEN: ${STREAMDETECT_TOKEN:?run deploy/compose/make-secrets first}
    ports: ["127.0.0.1:9464:9464"]
    volumes: ["./monitor.yaml:/etc/streamdetect/monitor.yaml:ro"]
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    stop_grace_period: 1m  # for the last checkpoint
    depends_on:
      topic: {condition: service_completed_successfully}
      redis: {condition: service_healthy}

  # Simulated payments and a monitor of their own, so that they never mix with yours.
  demo-monitor:
    <<: *monitor
    ports: ["127.0.0.1:9465:9464"]
    volumes: ["./demo.yaml:/etc/streamdetect/monitor.yaml:ro"]

  demo-events:
    <<: *service
    build: *build
    command: [demo, --to, "kafka://kafka:19092/demo-payments"]
    healthcheck: {disable: true}
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    depends_on:
      topic: {condition: service_completed_successfully}

  kafka:
    <<: *service
    image: &kafka apache/kafka:4.1.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: STACK://:19092,HOST://:9092,CONTROLLER://:19093
      KAFKA_ADVERTISED_LISTENERS: STACK://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: STACK:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: STACK
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:19093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 30s
      timeout: 30s
      start_period: 2m

  topic:
    image: *kafka
    entrypoint: [sh, -ec]
    command:
      - for topic in payments demo-payments demo-scores; do
        /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:19092 --create --if-not-exists --topic $$topic --partitions 4;
        done
    depends_on:
      kafka: {condition: service_healthy}

  redis:
    <<: *service
    image: redis:7.4-alpine
    command: [redis-server, --appendonly, "yes", --maxmemory-policy, noeviction, --requirepass, *redis-password]
    environment:
      REDISCLI_AUTH: *redis-password
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 5s
      start_period: 1m

  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.external-url=http://localhost:9090
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus/rules.yml:/etc/prometheus/rules.yml:ro
      - prometheus:/prometheus

  alertmanager:
    <<: *service
    image: prom/alertmanager:v0.28.1
    ports: ["127.0.0.1:9093:9093"]
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --web.external-url=http://localhost:9093
      - --cluster.listen-address=
    volumes:
      - ./alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro
      - alertmanager:/alertmanager

  grafana:
    <<: *service
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?run deploy/compose/make-secrets first}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/on-call.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana-datasources.yml:/etc/grafana/provisioning/datasources/streamdetect.yml:ro
      - ./grafana-dashboards.yml:/etc/grafana/provisioning/dashboards/streamdetect.yml:ro
      - ../../dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana

volumes:
  kafka:
  redis:
  prometheus:
  alertmanager:
  grafana:
