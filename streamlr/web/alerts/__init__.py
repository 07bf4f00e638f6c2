"""What docs/alerts.md describes: metrics for Prometheus, and events for a webhook."""
