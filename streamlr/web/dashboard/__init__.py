"""The server side of the dashboard. The browser side is in static/."""
