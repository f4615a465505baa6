# Overrides deploy/compose/compose.yaml, adding two broker nodes and a PostgreSQL standby.
x-node: &node
  image: ${RABBITMQ_IMAGE:-rabbitmq:4}
  environment:
    RABBITMQ_DEFAULT_USER: recheck
    RABBITMQ_DEFAULT_PASS: ${RABBITMQ_PASSWORD}
    RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS: -setcookie ${ERLANG_COOKIE}
    RABBITMQ_CTL_ERL_ARGS: -setcookie ${ERLANG_COOKIE}
  volumes:
    - ${CLUSTER_FILES}/rabbitmq.conf:/etc/rabbitmq/conf.d/20-cluster.conf:ro
  healthcheck:
    test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/5672"]
    interval: 2s
    start_period: 2m

x-cluster-client: &client
  volumes:
    - ${CLUSTER_FILES}/recheck.toml:/etc/recheck/recheck.toml:ro

services:
  rabbitmq: *node
  rabbitmq2:
    <<: *node
    hostname: rabbitmq2
    depends_on: { rabbitmq: { condition: service_healthy } }
  rabbitmq3:
    <<: *node
    hostname: rabbitmq3
    depends_on: { rabbitmq2: { condition: service_healthy } }

  standby:
    image: ${POSTGRES_IMAGE:-postgres:17}
    user: postgres
    environment:
      PGPASSWORD: ${POSTGRES_PASSWORD}
    command:
      - sh
      - -c
      - pg_basebackup --host=postgres --pgdata=/tmp/data --write-recovery-conf --checkpoint=fast && exec postgres -D /tmp/data

  # A quorum queue's members are the nodes that exist when it is declared.
  setup:
    <<: *client
    depends_on: { rabbitmq3: { condition: service_healthy } }
  producer: *client
  consumer: *client
  callback: *client
