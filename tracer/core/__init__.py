"""The pure core of the executor: the scheduler, the engine and the results. No I/O."""
