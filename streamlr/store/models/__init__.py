"""The Redis operations that clients perform on models."""
