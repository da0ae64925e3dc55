# HTCondor, Apptainer, MinIO and the shim, for both services of compose.yaml. Build it from the repository's root.
ARG BASE=debian:trixie-slim
FROM ${BASE}

RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates python3-venv tzdata \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md LICENSE /src/
COPY conf /src/conf
COPY shim /src/shim
COPY snakemake_executor_plugin_shim /src/snakemake_executor_plugin_shim
RUN python3 -m venv /opt/shim && /opt/shim/bin/pip install --no-cache-dir /src
ENV PATH=/opt/shim/bin:$PATH

COPY images/pool/install_programs.py /src/
RUN python /src/install_programs.py && rm -rf /root/.cache

# HTCondor refuses root's jobs, and one account runs a personal pool with no privileges.
RUN useradd --create-home shim \
    && install --directory --owner shim /data /pool /pool/execute /pool/lock /pool/log /pool/run /pool/spool
COPY images/pool/condor_config /etc/condor/
ENV SHIM_S5CMD=/usr/local/bin/s5cmd
USER shim
WORKDIR /home/shim
CMD ["condor_master", "-foreground"]
