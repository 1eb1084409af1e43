# Build from the repository root: docker build -f deploy/Dockerfile -t facespan .
FROM python:3.11-slim

COPY pyproject.toml requirements.lock README.md LICENSE /src/
COPY src /src/src
RUN pip install --no-cache-dir --constraint /src/requirements.lock "/src[index,postgres,server]"
RUN useradd --uid 10001 --create-home facespan \
    && install --directory --owner facespan --mode 700 /data /cache

USER 10001
# The first start downloads the models to /cache. To work offline, mount them and set FACESPAN_MODELS.
ENV FACESPAN_GALLERY=/data/faces.db FACESPAN_CACHE=/cache
VOLUME ["/data", "/cache"]
EXPOSE 8000
HEALTHCHECK --start-period=10m --timeout=10s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1:8000'); c.request('GET', '/health'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["facespan", "serve", "--host", "0.0.0.0", "--port", "8000"]
