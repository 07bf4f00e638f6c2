"""Format results as lines of text, whether they come from Redis or from a file."""
