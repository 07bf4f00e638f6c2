"""The HTTP API. Each route calls the AsyncClient method that its `name` gives."""
