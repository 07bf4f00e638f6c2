"""Redis connections, routing, and the executors that run Redis operations."""
