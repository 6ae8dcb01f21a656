# From the project's top folder: docker build --file deploy/Dockerfile --tag truckroll:0.2.0 .
ARG PYTHON=3.13

# The full image has a compiler, for a platform on which a dependency ships no wheel.
FROM python:${PYTHON}-bookworm AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY daemon daemon
COPY models models
RUN python -m venv /opt/truckroll
RUN /opt/truckroll/bin/pip install --no-cache-dir --constraint constraints.txt ".[postgres]"

FROM python:${PYTHON}-slim-bookworm
COPY --from=build /opt/truckroll /opt/truckroll
RUN install -d -o 10001 -g 10001 /var/lib/truckroll
# Only the volume and /tmp need be writable. Numba's cache is on the volume, so that a restart compiles nothing.
ENV PATH=/opt/truckroll/bin:$PATH
ENV TRUCKROLL_STATE_DIR=/var/lib/truckroll/state
ENV NUMBA_CACHE_DIR=/var/lib/truckroll/cache
USER 10001:10001
WORKDIR /var/lib/truckroll
VOLUME /var/lib/truckroll
EXPOSE 9870
# Unless it is named, Docker takes any signal from `docker kill` for a stop, and no longer restarts the container.
STOPSIGNAL SIGTERM
HEALTHCHECK --start-period=5m CMD ["truckroll", "health", "--port", "9870"]
ENTRYPOINT ["truckroll"]
CMD ["run", "--config", "/etc/truckroll/truckroll.toml"]
