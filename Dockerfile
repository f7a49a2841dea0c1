# The image of `stillwatch-trainer serve`, for amd64 and arm64. Compose and the Home Assistant app both build it.
# onnxruntime has no build for Python 3.15 yet.
ARG BASE_IMAGE=python:3.14-slim
FROM ${BASE_IMAGE}

# Fonts for the captions of images, in any script.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        fontconfig fonts-dejavu-core fonts-freefont-ttf fonts-wqy-microhei fonts-unifont \
    && rm -rf /var/lib/apt/lists/*

# With empty source directories, pip installs only the dependencies, the metadata and the two commands. The source is
# imported through PYTHONPATH, so that a change to it does not invalidate this layer.
WORKDIR /opt/stillwatch
COPY pyproject.toml constraints.txt ./
RUN mkdir edge trainer && touch README.md \
    && python -m pip install --no-cache-dir --disable-pip-version-check --root-user-action ignore \
        --only-binary :all: --constraint constraints.txt '.[trainer]' \
    && rm -rf build ./*.egg-info \
    && useradd --uid 1000 --user-group --no-create-home --home-dir /data stillwatch \
    && install --directory --owner stillwatch --group stillwatch /data
ENV PYTHONPATH=/opt/stillwatch/edge:/opt/stillwatch/trainer NUMBA_CACHE_DIR=/var/cache/stillwatch

# The check compiles every kernel for this CPU. Numba ignores a cache that it cannot write to, so any user may write.
COPY edge edge
COPY tests/stored/compiling.yaml stored/
COPY tests/stored/1/model stored/1/model
RUN stillwatch check --offline --site stored/compiling.yaml \
    && chmod -R a+rX /opt/stillwatch && chmod -R a+rwX "$NUMBA_CACHE_DIR"

COPY trainer trainer
RUN python -m compileall -q edge trainer && chmod -R a+rX /opt/stillwatch

# STATE_DIRECTORY lets a command in `docker exec` find the daemon's state.
ENV HOME=/data STATE_DIRECTORY=/data/state MALLOC_ARENA_MAX=2 STILLWATCH_HOST=0.0.0.0 STILLWATCH_PORT=8099
WORKDIR /data
VOLUME /data
EXPOSE 8099
HEALTHCHECK --interval=30s --timeout=10s --start-period=60s CMD ["python", "-m", "stillwatch_trainer.serve.health_check"]

# Only Home Assistant's Supervisor passes BUILD_ARCH. Its /data and its socket are accessible only to root, so there
# the process starts as root, and switches to --user before it opens its port.
ARG BUILD_ARCH
ARG INITIAL_USER=${BUILD_ARCH:+0}
USER ${INITIAL_USER:-1000}
CMD ["stillwatch-trainer", "serve", "/data", "--user", "stillwatch"]
