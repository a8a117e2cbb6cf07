# By default this compiles the programs. With `--build-arg BINARIES=prebuilt` it takes them from dist/bin, where
# `make binaries` puts them; BASE may then be any image that has setcap.
ARG BASE=rust:1.95-slim-bookworm
ARG BINARIES=compiled

FROM ${BASE} AS base
RUN command -v setcap || { apt-get update && apt-get install --yes --no-install-recommends libcap2-bin; }

FROM base AS compiled
WORKDIR /source
COPY . .
RUN scripts/build-static /programs evenkeel evenkeel-proxy

FROM base AS prebuilt
COPY dist/bin/evenkeel dist/bin/evenkeel-proxy /programs/

# This lets a non-root proxy bind ports 80 and 443. The operator must not have it: a program with a file capability
# cannot start in a container that drops them all.
FROM ${BINARIES} AS programs
RUN setcap cap_net_bind_service=ep /programs/evenkeel-proxy

FROM scratch
COPY --from=programs /programs/ /bin/
ENV PATH=/bin
USER 65532:65532
ENTRYPOINT ["/bin/evenkeel"]
