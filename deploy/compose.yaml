# PostgreSQL, two workers, and the console on http://localhost:8000. See docs/scaling.md.
name: handrail

x-handrail: &handrail
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  environment:
    HANDRAIL_DB: postgresql://handrail@db:5432/handrail
    HANDRAIL_URL: http://localhost:8000
    PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
  depends_on:
    db:
      condition: service_healthy
  restart: unless-stopped
  stop_grace_period: 35s

services:
  db:
    image: postgres:17
    environment:
      POSTGRES_USER: handrail
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
    volumes:
      - data:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, since while it sets itself up the server answers on its socket alone.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, handrail]
      interval: 2s
      retries: 30
    restart: unless-stopped

  worker:
    <<: *handrail
    command: [worker]
    deploy:
      replicas: 2

  web:
    <<: *handrail
    command: [serve, --no-worker, --host, 0.0.0.0, --port, "8000"]
    ports:
      - 127.0.0.1:8000:8000
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8000/readyz', timeout=5)"]
      interval: 10s
      start_period: 30s

volumes:
  data:
