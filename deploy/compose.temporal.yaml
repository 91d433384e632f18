# Laid over compose.yaml, it has Temporal's development server deliver the runs. Its UI is on http://localhost:8233.
services:
  temporal:
    image: temporalio/temporal
    command: [server, start-dev, --ip, 0.0.0.0, --dynamic-config-value, matching.enableFairness=true]
    ports:
      - 127.0.0.1:8233:8233
    healthcheck:
      test: [CMD, temporal, operator, cluster, health]
      interval: 2s
      retries: 30
    restart: unless-stopped

  worker:
    command: [worker, --temporal, "temporal:7233"]
    depends_on:
      temporal:
        condition: service_healthy
