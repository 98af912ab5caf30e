project:
  name: xcom-offload
