# Building needs about 8 GiB of memory, most of it for the EC2 crate.

FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo build --release --locked \
    && install -D target/release/evenkeel /image/bin/evenkeel \
    && ln -s evenkeel /image/bin/aws-cloud-controller-manager

# Has glibc, libgcc and CA certificates, and no shell. Its Debian release must match the builder's.
FROM gcr.io/distroless/cc-debian12:nonroot
# The link is the Go controller's path, for manifests that name it as their command.
COPY --from=build /image/bin/ /bin/
USER 65532:65532
ENTRYPOINT ["/bin/evenkeel"]
