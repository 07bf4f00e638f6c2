"""Streams of observations: writing, reading and decoding their entries."""
