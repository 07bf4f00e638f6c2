"""Run a worker for the Redis at STREAMLR_REDIS_URL."""

from program import run_program

from streamlr import Worker

if __name__ == "__main__":
    run_program(Worker)
