FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --bin dripgate && mkdir /data

# This image has the C library, the certificate roots and the time zones, and no shell.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /source/target/release/dripgate /usr/local/bin/dripgate
COPY --from=build --chown=nonroot:nonroot /data /var/lib/dripgate
# The file must set `data_dir = "/var/lib/dripgate"`, and listen on 0.0.0.0.
VOLUME /var/lib/dripgate
EXPOSE 8787 8788
ENTRYPOINT ["dripgate"]
CMD ["serve", "--config", "/etc/dripgate/dripgate.toml"]
