FROM python:3.11-slim-bookworm AS build
WORKDIR /src
RUN python -m venv /opt/tablesync
# The locked versions come first, so that a change of code reuses their layer.
COPY requirements.txt .
RUN /opt/tablesync/bin/pip install --no-cache-dir --no-deps --requirement requirements.txt
COPY . .
# The development lock is the one that pins the extras.
RUN /opt/tablesync/bin/pip install --no-cache-dir --constraint requirements-dev.txt ".[mssql,s3]"

FROM python:3.11-slim-bookworm
# Microsoft's driver comes with mssql-python, and needs the first two. Building this accepts its licence.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        libgssapi-krb5-2 libltdl7 "tdsodbc=1.3.17*" "unixodbc=2.3.11*" \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 10001 tablesync
COPY --from=build /opt/tablesync /opt/tablesync
# Under its usual name, for the URLs that give one.
RUN libs=/opt/tablesync/lib/python3.11/site-packages/mssql_python_odbc/libs/linux/debian_ubuntu \
    && driver=$(ls "$libs/$(uname -m | sed s/aarch64/arm64/)"/lib/libmsodbcsql-*) \
    && printf '[ODBC Driver 18 for SQL Server]\nDriver=%s\n' "$driver" | odbcinst -i -d -r
ENV PATH=/opt/tablesync/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    TABLESYNC_CONFIG=/config/pipelines.json
USER 10001
WORKDIR /home/tablesync
CMD ["tablesync", "worker"]
