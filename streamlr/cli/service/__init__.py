"""Run Redis, a worker and the web server as one service, and generate the demo's data."""
