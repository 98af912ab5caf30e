"""A shell command pushes its last line, which is too long for a row, and a template pulls it."""

try:
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG
except ImportError:  # Airflow 2
    from airflow import DAG
    from airflow.operators.bash import BashOperator

with DAG("bash_and_jinja", schedule=None, doc_md=__doc__, tags=["xcom-offload"]):
    list_ids = BashOperator(task_id="list_ids", bash_command="seq -s ' ' 1 20000")
    count_ids = BashOperator(
        task_id="count_ids",
        bash_command='echo "$COUNT ids"',
        env={"COUNT": "{{ ti.xcom_pull(task_ids='list_ids').split() | length }}"},
    )
    list_ids >> count_ids
