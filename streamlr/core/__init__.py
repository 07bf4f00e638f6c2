"""Records, statistics and formatting, which all layers share. It uses no numba and does no I/O."""
