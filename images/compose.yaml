# MinIO and a one-node HTCondor pool. See README.md.
name: condor-shim

x-secret: &secret ${MINIO_PASSWORD:?choose a password of 8 characters or more}

x-image: &image
  init: true
  build:
    context: ..
    dockerfile: images/pool/Dockerfile
    args:
      BASE: ${BASE:-debian:trixie-slim}

services:
  minio:
    <<: *image
    command: [sh, -c, "mkdir -p /data/shim /data/data && exec minio server --quiet /data"]
    environment:
      MINIO_ROOT_USER: shim
      MINIO_ROOT_PASSWORD: *secret
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
    ports: ["127.0.0.1:${MINIO_PORT:-9000}:9000"]
    volumes: ["objects:/data"]
    healthcheck:
      test: [CMD, /opt/busybox/bin/wget, -qO-, "http://127.0.0.1:9000/minio/health/cluster"]
      interval: 2s
      retries: 30

  pool:
    <<: *image
    depends_on:
      minio: {condition: service_healthy}
    environment:
      AWS_ENDPOINT_URL: http://minio:9000
      AWS_ACCESS_KEY_ID: shim
      AWS_SECRET_ACCESS_KEY: *secret
      AWS_DEFAULT_REGION: us-east-1
      AWS_EC2_METADATA_DISABLED: "true"
      SHIM_ROOT: s3://shim/runs
    # Apptainer makes a user namespace and mounts /proc in it. It needs no capability.
    security_opt: [seccomp=unconfined, apparmor=unconfined, systempaths=unconfined]
    healthcheck:
      test: [CMD-SHELL, "condor_status -af HasSingularity | grep -q true"]
      interval: 2s
      retries: 60

volumes:
  objects:
