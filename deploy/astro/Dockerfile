FROM astrocrpublic.azurecr.io/runtime:3.3-9

# requirements.txt is installed before the project's files are copied in, so a local wheel needs its own step.
RUN pip install --no-cache-dir wheels/airflow_xcom_offload-*.whl

ENV AIRFLOW__CORE__XCOM_BACKEND=airflow_xcom_offload.OffloadXCom
