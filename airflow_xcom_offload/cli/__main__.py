from airflow_xcom_offload.cli import main

main()
