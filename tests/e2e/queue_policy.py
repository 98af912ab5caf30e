"""A cluster policy that sends each task to the queue that its upstream tasks did not use."""


def _depth(task):
    return max((_depth(upstream) + 1 for upstream in task.upstream_list), default=0)


def task_policy(task):
    if task.queue == "default":
        task.queue = "consumers" if _depth(task) % 2 else "producers"
