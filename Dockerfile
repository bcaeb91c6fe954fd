FROM python:3.11-slim-bookworm AS build
WORKDIR /src
RUN python -m venv /opt/tablesync
# The locked versions come first, so that a change of code reuses their layer.
COPY requirements.txt .
RUN /opt/tablesync/bin/pip install --no-cache-dir --no-deps --requirement requirements.txt
COPY . .
RUN /opt/tablesync/bin/pip install --no-cache-dir --no-deps .

FROM python:3.11-slim-bookworm
# Building this accepts the licence of Microsoft's driver, which loads libgssapi-krb5-2 without depending on it.
ADD https://packages.microsoft.com/config/debian/12/packages-microsoft-prod.deb /tmp/microsoft.deb
RUN dpkg --install /tmp/microsoft.deb \
    && apt-get update \
    && ACCEPT_EULA=Y DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        libgssapi-krb5-2 msodbcsql18 tdsodbc unixodbc \
    && rm -rf /var/lib/apt/lists/* /tmp/microsoft.deb \
    && useradd --create-home --uid 10001 tablesync
COPY --from=build /opt/tablesync /opt/tablesync
ENV PATH=/opt/tablesync/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    TABLESYNC_CONFIG=/config/pipelines.json
USER 10001
WORKDIR /home/tablesync
CMD ["tablesync", "worker"]
