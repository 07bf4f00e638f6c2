"""Parse cells as numbers or dates, independently of the file format."""
