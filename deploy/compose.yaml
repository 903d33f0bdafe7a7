# docker compose -f deploy/compose.yaml up -d
# The config file and its secrets are in /etc/trueup, where the user 65532 must be able to read them.
name: trueup

services:
  trueup:
    image: ${TRUEUP_IMAGE:-localhost/trueup}
    build:
      context: ..
      dockerfile: deploy/Containerfile
    restart: unless-stopped
    # trueup is its own init, and keeps the container alive for an apply if the daemon dies.
    init: false
    # It gives OpenTofu 60 seconds to save its state.
    stop_grace_period: 3m
    ports:
      - ${TRUEUP_PUBLISH:-127.0.0.1:7070}:7070
    volumes:
      - data:/var/lib/trueup
      # The folder and not its files: a mounted file would not show an edit that replaces it.
      - type: bind
        source: ${TRUEUP_ETC:-/etc/trueup}
        target: /etc/trueup
        read_only: true
        bind: {create_host_path: false}
    read_only: true
    tmpfs:
      - /tmp:exec,mode=1777
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    healthcheck:
      # The second is for `tls`, whose certificate does not name this address.
      test: curl -fs --noproxy '*' http://127.0.0.1:7070/readyz || curl -fsk --noproxy '*' https://127.0.0.1:7070/readyz
      interval: 15s
      timeout: 5s
      start_period: 5m
    logging:
      options: {max-size: 10m}

volumes:
  data:
