"""The processes of a worker, and the tasks that they run."""
