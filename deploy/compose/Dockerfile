FROM apache/airflow:3.3.2

COPY --chown=airflow:root pyproject.toml README.md LICENSE /tmp/package/
COPY --chown=airflow:root airflow_xcom_offload /tmp/package/airflow_xcom_offload
# Naming Airflow's version stops pip from changing it.
RUN pip install --no-cache-dir "apache-airflow==${AIRFLOW_VERSION}" /tmp/package

COPY deploy/compose/create_buckets.py /opt/airflow/
