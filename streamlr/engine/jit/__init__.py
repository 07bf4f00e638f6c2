"""Compiles the kernel, links it into one program, and caches that on disk."""
