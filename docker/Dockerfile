# From the repository's root:
#   docker build -f docker/Dockerfile -t haustra:cpu .
#   docker build -f docker/Dockerfile -t haustra:cuda --build-arg TORCH=cu130 .
# torch's CUDA build brings its own libraries, and the NVIDIA Container Toolkit adds the driver.

FROM python:3.11-slim-bookworm AS build
ARG TORCH=cpu
WORKDIR /source
COPY . .
RUN pip install --no-cache-dir uv==0.14.0 \
    && python -m venv --without-pip /opt/haustra \
    && uv pip install --python /opt/haustra --no-cache --compile-bytecode \
        --torch-backend "$TORCH" --constraint constraints.txt .

FROM python:3.11-slim-bookworm
RUN useradd --uid 10001 --user-group --create-home haustra \
    && install -d -o haustra -g haustra -m 700 /data /home/haustra/.cache
COPY --from=build /opt/haustra /opt/haustra
ENV PATH=/opt/haustra/bin:$PATH \
    HAUSTRA_DATA=/data \
    HAUSTRA_DICOM_HOST=0.0.0.0 \
    HAUSTRA_HTTP_HOST=0.0.0.0 \
    HAUSTRA_LOG_FORMAT=json
USER 10001:10001
WORKDIR /home/haustra
# The cache holds downloaded models, compiled code and, in a cluster, this host's index.
VOLUME ["/data", "/home/haustra/.cache"]
EXPOSE 11112 8780
HEALTHCHECK --start-period=2m --timeout=20s CMD ["haustra", "probe", "server"]
ENTRYPOINT ["haustra"]
CMD ["serve"]
