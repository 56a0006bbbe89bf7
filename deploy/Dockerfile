# An image with `weft`, for CPUs. From the checkout's root:
#
#   docker build --file deploy/Dockerfile --tag tensorweft .
#
# This file has not been built. The archive that it unpacks is tested.
FROM debian:bookworm-slim AS build
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates curl
WORKDIR /source
COPY . .
RUN tools/bazel build //tools/packaging:archive \
    && mkdir /opt/tensorweft \
    && tar --extract --file bazel-bin/tools/packaging/tensorweft.tar.gz \
        --strip-components 1 --directory /opt/tensorweft

FROM debian:bookworm-slim
COPY --from=build /opt/tensorweft /opt/tensorweft
ENV PATH=/opt/tensorweft/bin:$PATH
# A number, as Kubernetes cannot check a name against runAsNonRoot.
USER 10000:10000
ENTRYPOINT ["weft"]
