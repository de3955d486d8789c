# One server with its store and its dashboards, for this machine alone. See docs/deploying.md.
name: graphkiln

x-confined: &confined
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local # The default driver never deletes old lines.

services:
  graphkiln:
    <<: *confined
    build: ..
    image: graphkiln
    pull_policy: build # Never a stranger's image of this name.
    read_only: true
    tmpfs: ["/tmp:size=256m"] # For the C compiler.
    environment:
      # Only because the port is published on loopback. Give it tokens and TLS before publishing it further.
      GRAPHKILN_SERVE_ALLOW_UNAUTHENTICATED: "true"
      GRAPHKILN_SERVE_CACHE_URL: redis://store:6379
      GRAPHKILN_SERVE_CACHE_PASSWORD_FILE: /etc/graphkiln/store/password
      GRAPHKILN_SERVE_CACHE_SECRET_FILE: /etc/graphkiln/seal/secret
      # For `docker compose exec graphkiln graphkiln records`, and the like.
      GRAPHKILN_SERVER: 127.0.0.1:7447
    ports: ["127.0.0.1:7447:7447"]
    volumes:
      - dumps:/var/lib/graphkiln
      - cache:/var/cache/graphkiln
      - password:/etc/graphkiln/store:ro
      - seal:/etc/graphkiln/seal:ro
    depends_on: [store]
    stop_grace_period: 10m # As long as a client waits for an answer.

  store:
    <<: *confined
    image: &valkey docker.io/valkey/valkey:8.1
    user: valkey
    read_only: true
    # The password goes through standard input, where ps does not show it.
    entrypoint:
      - sh
      - -ec
      - |
        password=$$(cat /etc/graphkiln/store/password)
        exec valkey-server - <<END
        port 6379
        save ""
        maxmemory 1gb
        maxmemory-policy allkeys-lru
        user default on >$$password ~graphkiln:* +get +getex +getrange +info +pttl +scan +set +strlen +unlink
        END
    volumes: ["password:/etc/graphkiln/store:ro"]
    depends_on:
      secrets: {condition: service_completed_successfully}

  # Makes the store's password and the seal's secret, once.
  secrets:
    <<: *confined
    image: *valkey
    restart: "no"
    network_mode: none
    entrypoint:
      - sh
      - -ec
      - |
        for file in /etc/graphkiln/store/password /etc/graphkiln/seal/secret; do
          [ -s $$file ] || od -An -N32 -tx1 /dev/urandom | tr -d ' \n' >$$file
        done
    volumes:
      - password:/etc/graphkiln/store
      - seal:/etc/graphkiln/seal

  prometheus:
    <<: *confined
    image: docker.io/prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  grafana:
    <<: *confined
    image: docker.io/grafana/grafana:11.6.0
    environment:
      # Anyone here may look, and nobody can log in, so there is no password to keep.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/service.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro

volumes:
  cache:
  dumps:
  password:
  prometheus:
  seal:
