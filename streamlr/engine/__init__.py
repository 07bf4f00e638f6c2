"""The regression engine: a compiled kernel, the buffers that it updates, and their storage."""
