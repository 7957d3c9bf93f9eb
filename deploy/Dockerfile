# From the repository's root: docker build -f deploy/Dockerfile -t streamdetect .
FROM python:3.11-slim-bookworm

# Each kernel is cached under the processor that compiled it, and an image seldom runs where it was built.
ENV PATH=/opt/streamdetect/bin:$PATH \
    NUMBA_CPU_NAME=generic \
    NUMBA_CACHE_DIR=/opt/streamdetect/kernels \
    XDG_STATE_HOME=/var/lib

COPY pyproject.toml requirements.lock README.md /src/
COPY streamdetect /src/streamdetect
COPY deploy/image /src/image
RUN sh /src/image/install /src /opt/streamdetect \
    && useradd --uid 10001 --user-group --home-dir /var/lib/streamdetect --shell /usr/sbin/nologin streamdetect \
    && install -d -o streamdetect -g streamdetect -m 0700 /var/lib/streamdetect

# By number, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /var/lib/streamdetect
VOLUME /var/lib/streamdetect
EXPOSE 9464
HEALTHCHECK --interval=30s --timeout=10s --start-period=2m \
    CMD ["python", "-c", "import urllib.request as web; web.urlopen('http://127.0.0.1:9464/healthz', timeout=5)"]
ENTRYPOINT ["/opt/streamdetect/bin/streamdetect"]
CMD ["run", "/etc/streamdetect/monitor.yaml"]
