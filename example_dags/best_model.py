"""Fit three models and pick the best. Scores stay in the database, and each model's predictions are offloaded."""

try:
    from airflow.sdk import dag, task
except ImportError:  # Airflow 2
    from airflow.decorators import dag, task

DEGREES = {"line": 1, "parabola": 2, "cubic": 3}


@dag(schedule=None, doc_md=__doc__, tags=["xcom-offload"])
def best_model():
    @task
    def fit(degree, ti=None):
        import numpy as np

        x = np.linspace(-2, 2, 50_000)
        y = x**3 - x**2 + np.random.default_rng(0).normal(size=x.size)
        predictions = np.polyval(np.polyfit(x, y, degree), x)
        ti.xcom_push(key="error", value=float(np.mean((predictions - y) ** 2)))
        ti.xcom_push(key="predictions", value=predictions)

    @task
    def choose(ti=None):
        errors = ti.xcom_pull(task_ids=list(DEGREES), key="error")
        _, best = min(zip(errors, DEGREES, strict=True))
        predictions = ti.xcom_pull(task_ids=best, key="predictions")
        return {"model": best, "predictions": len(predictions)}

    [fit.override(task_id=name)(degree) for name, degree in DEGREES.items()] >> choose()


best_model()
