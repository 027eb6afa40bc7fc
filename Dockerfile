FROM python:3.14-slim

# 1 makes an image that is slower to build and quicker to start, as a published one should be.
ARG UV_COMPILE_BYTECODE=0

COPY requirements/parquet.txt requirements/store.txt requirements/uv.txt /opt/source/requirements/
COPY LICENSE /usr/share/doc/raghelm/
COPY runner/install.py /opt/source/runner/
COPY raghelm_action /opt/source/raghelm_action
# raghelm has an environment of its own, off PATH, so that `python` stays free for the target. It installs
# while git does. -I keeps a workflow's PYTHONPATH, which is meant for the target, out of raghelm.
RUN PIP_NO_CACHE_DIR=1 python -I /opt/source/runner/install.py store /opt/raghelm & installing=$! \
    && apt-get update \
    && apt-get install --yes --no-install-recommends git \
    && wait $installing \
    && if [ "$UV_COMPILE_BYTECODE" = 1 ]; then python -m compileall -q /opt/raghelm/lib/*/*/raghelm_action; fi \
    && rm -rf /var/lib/apt/lists/* /opt/source \
    && printf '#!/opt/raghelm/bin/python -I\nfrom raghelm_action.cli.main import start\nstart()\n' > /usr/local/bin/raghelm \
    && chmod +x /usr/local/bin/raghelm

ENV RAGHELM_CONTAINER=1
# No USER or WORKDIR: the runner needs root and sets the folder. `raghelm action` becomes the workspace's owner.
ENTRYPOINT ["/usr/local/bin/raghelm"]
CMD ["--help"]
