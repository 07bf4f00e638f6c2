"""The names of Redis keys, and the records that are stored in them."""
