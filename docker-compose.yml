# docker compose up --scale worker=3     Redis, workers, and the dashboard (its log has the address)
# docker compose --profile demo up       with a synthetic feed
# docker compose --profile alerts up     with events posted to STREAMLR_WEBHOOK_URL
# docker compose up cluster-api          the same service on a three-node Redis Cluster instead
# If STREAMLR_TOKEN is set, it protects both HTTP and Redis.
name: streamlr

x-redis: &redis
  image: redis:8
  restart: unless-stopped
  configs: [start-redis]
  entrypoint: [sh, /start-redis]
  environment: &redis-environment
    REDISCLI_AUTH: ${STREAMLR_TOKEN:-}
  healthcheck:
    # While it loads its data, Redis replies with an error, and redis-cli fails only with -e.
    test: [CMD, redis-cli, -e, --user, default, ping]
    interval: 2s
    retries: 60

x-program: &program
  build: {context: ., dockerfile: workers/Dockerfile}
  restart: unless-stopped
  environment: &environment
    STREAMLR_REDIS_URL: redis://default@redis:6379
    STREAMLR_TOKEN:
  depends_on:
    redis: {condition: service_healthy}

x-worker: &worker
  <<: *program
  command: [python, workers/worker.py]
  healthcheck:
    test: [CMD, streamlr, status, --local]
    interval: 10s
    start_period: 60s

x-api: &api
  <<: *program
  command: [python, workers/api.py]

x-node: &node
  <<: *redis
  profiles: [cluster]
  command: [--cluster-enabled, "yes"]

services:
  redis:
    <<: *redis
    ports: ["127.0.0.1:6390:6379"]
    volumes: ["redis:/data"]

  worker: *worker

  api:
    <<: *api
    ports: ["127.0.0.1:8390:8390"]

  notify:
    <<: *program
    profiles: [alerts]
    command: [python, workers/notify.py]
    environment:
      <<: *environment
      STREAMLR_WEBHOOK_URL:
      STREAMLR_NOTIFY_PREFIX:

  feed:
    <<: *program
    profiles: [demo]
    command: [python, workers/feed.py]

  # A Cluster remembers its nodes by address, so theirs are fixed.
  node-1:
    <<: *node
    volumes: ["node-1:/data"]
    networks: {cluster: {ipv4_address: 172.29.63.11}}
  node-2:
    <<: *node
    volumes: ["node-2:/data"]
    networks: {cluster: {ipv4_address: 172.29.63.12}}
  node-3:
    <<: *node
    volumes: ["node-3:/data"]
    networks: {cluster: {ipv4_address: 172.29.63.13}}

  cluster-init:
    image: redis:8
    profiles: [cluster]
    networks: [cluster]
    environment: *redis-environment
    command:
      - sh
      - -c
      - |
        redis-cli -u redis://172.29.63.11:6379 --user default cluster info | grep -q cluster_known_nodes:3 ||
        redis-cli --user default --cluster-yes --cluster create \
          172.29.63.11:6379 172.29.63.12:6379 172.29.63.13:6379
    depends_on:
      node-1: {condition: service_healthy}
      node-2: {condition: service_healthy}
      node-3: {condition: service_healthy}

  cluster-worker:
    <<: *worker
    profiles: [cluster]
    networks: [cluster]
    environment: &cluster-environment
      STREAMLR_REDIS_URL: redis://default@172.29.63.11:6379
      STREAMLR_TOKEN:
    depends_on:
      cluster-init: {condition: service_completed_successfully}

  cluster-api:
    <<: *api
    profiles: [cluster]
    networks: [cluster]
    environment: *cluster-environment
    ports: ["127.0.0.1:8391:8390"]
    depends_on:
      cluster-worker: {condition: service_started}

configs:
  start-redis: {file: workers/start-redis.sh}

networks:
  cluster:
    ipam:
      config: [{subnet: 172.29.63.0/24, ip_range: 172.29.63.128/25}]

volumes:
  redis:
  node-1:
  node-2:
  node-3:
