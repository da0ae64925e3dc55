# A base for tasks that mount their data: Debian with s3fs. Add your own programs on top of it.
ARG BASE=debian:trixie-slim
FROM ${BASE}

COPY packages.txt /tmp/
RUN apt-get update \
    && xargs --arg-file /tmp/packages.txt apt-get install --yes --no-install-recommends \
    && rm -rf /var/lib/apt/lists/* /tmp/packages.txt
