"""The HTTP server and the webhook notifier, as thin layers over the client.

server.py, app.py   the listening socket, and the ASGI application that it serves
guard.py            the checks of Host, Origin and token
api/                the routes of docs/http.md
dashboard/          the routes that the page in static/ polls
backend/            what all requests share: clients, a cache and the memory budget
alerts/             Prometheus metrics, and the notifier that posts to a webhook
"""

from pathlib import Path

STATIC_DIRECTORY = Path(__file__).with_name("static")
