"""--parallel-loop: the iterations of a plain generator's outer loop, as tasks."""
