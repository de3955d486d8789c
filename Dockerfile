# See docs/deploying.md. BASE is any Debian 12.
ARG BASE=docker.io/library/debian:12-slim

FROM ${BASE} AS builder
WORKDIR /src
COPY . .
RUN ./run build
# Debian's own tool names the packages that the binary needs. It wants a debian/control, and reads nothing there.
RUN apt-get update -qq \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends dpkg-dev \
 && mkdir debian && touch debian/control \
 && dpkg-shlibdeps -Tsubstvars build/graphkiln \
 && sed -n 's/^shlibs:Depends=//p' substvars > runtime-packages

# The server runs the C compiler on fused kernels, and `draw` runs Graphviz. A shared store may have a public certificate.
FROM ${BASE} AS cpu
COPY --from=builder /src/runtime-packages /usr/local/share/graphkiln/
RUN apt-get update -qq \
 && DEBIAN_FRONTEND=noninteractive apt-get satisfy -y -qq --no-install-recommends \
      "$(cat /usr/local/share/graphkiln/runtime-packages)" "ca-certificates, gcc, graphviz, libc6-dev" \
 && apt-get clean && rm -rf /var/lib/apt/lists/* \
 && groupadd --gid 7447 graphkiln \
 && useradd --uid 7447 --gid 7447 --home-dir /var/lib/graphkiln --shell /usr/sbin/nologin graphkiln \
 && install -d -o graphkiln -g graphkiln -m 0700 /var/lib/graphkiln /var/cache/graphkiln
COPY --from=builder /src/build/graphkiln /src/build/graphkiln-nvrtc /usr/local/bin/

# Nothing here allows unauthenticated calls, so the server will not start until it is told whom to serve.
# The directories lie one level inside their volumes, since a mount's top may belong to root.
ENV GRAPHKILN_SERVE_LISTEN=0.0.0.0:7447 \
    GRAPHKILN_SERVE_METRICS_LISTEN=0.0.0.0:9447 \
    GRAPHKILN_SERVE_DUMP_DIR=/var/lib/graphkiln/dumps \
    GRAPHKILN_SERVE_CACHE_DIR=/var/cache/graphkiln/results \
    GRAPHKILN_SERVE_LOG_FORMAT=json
# By number, so that Kubernetes can tell that it is not root.
USER 7447:7447
VOLUME ["/var/lib/graphkiln", "/var/cache/graphkiln"]
EXPOSE 7447 9447
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s CMD ["graphkiln", "health"]
ENTRYPOINT ["graphkiln"]
CMD ["serve"]

# The target `cuda` also compiles for GPUs. It needs none itself.
FROM ${BASE} AS nvrtc
ARG NVRTC_VERSION=13.0.88
RUN apt-get update -qq \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends ca-certificates python3-pip \
 && pip install --quiet --no-deps --target /nvrtc "nvidia-cuda-nvrtc==${NVRTC_VERSION}"

FROM cpu AS cuda
COPY --from=nvrtc /nvrtc /opt/nvrtc
ENV GRAPHKILN_SERVE_NVRTC_LIBRARY=/opt/nvrtc/nvidia/cu13/lib/libnvrtc.so.13

# The last stage is the default.
FROM cpu
