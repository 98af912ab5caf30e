# Only `astro dev` reads this file. Do not commit real keys.
airflow:
  connections:
    - conn_id: xcom_store
      conn_type: aws
      conn_login: your-access-key-id
      conn_password: your-secret-access-key
      conn_extra:
        region_name: us-east-1
