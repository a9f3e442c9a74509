# nvcc, g++ and compute-sanitizer come with the base; this adds what the suites import.
FROM nvidia/cuda:12.6.2-devel-ubuntu24.04@sha256:738fba0fbdb225b7a2931c58a5c8f03a84d3cd2f6a84975826a157339ef750b8

RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends python3 python3-venv \
    && rm -rf /var/lib/apt/lists/*

COPY requirements.txt /opt/requirements.txt
RUN python3 -m venv /opt/venv \
    && /opt/venv/bin/pip install --no-cache-dir --only-binary=:all: --no-deps --requirement /opt/requirements.txt \
    && /opt/venv/bin/pip check
ENV PATH=/opt/venv/bin:$PATH

# A base that lacks a tool fails here, not in every gate.
RUN nvcc --version && g++ --version && compute-sanitizer --version
