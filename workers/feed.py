"""Push the demo's synthetic, drifting data to the Redis at STREAMLR_REDIS_URL."""

from program import run_program

from streamlr import Client
from streamlr.cli.service.demo import DemoFeed

if __name__ == "__main__":
    run_program(lambda url: DemoFeed(Client(url)))
