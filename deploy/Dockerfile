# From the repository's root: docker build --file deploy/Dockerfile --tag recheck .
ARG RUST_IMAGE=rust:1-bookworm
ARG BASE_IMAGE=debian:bookworm-slim

FROM ${RUST_IMAGE} AS build
WORKDIR /src
COPY . .
RUN CARGO_PROFILE_RELEASE_STRIP=symbols cargo build --release --locked --package recheck-cli \
    && mkdir /out && cp target/release/recheck /etc/ssl/certs/ca-certificates.crt /out && rm -r target

FROM ${BASE_IMAGE} AS runtime
COPY --from=build /out/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/recheck /usr/local/bin/
# Mount the configuration at /etc/recheck/recheck.toml.
WORKDIR /etc/recheck
USER 10001:10001
EXPOSE 7400
ENV RECHECK_PROBE_URL=http://127.0.0.1:7400/readyz
HEALTHCHECK --interval=3s --timeout=3s --start-period=30s CMD ["recheck", "probe"]
ENTRYPOINT ["recheck"]
