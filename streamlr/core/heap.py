"""Process-wide allocator and garbage collector settings that save CPU time."""

import gc

_MAX_BUFFER_SIZE = 8 << 20  # bytes: more than a block of a file, or a read from Redis


def keep_freed_memory() -> None:
    """Raise glibc's mmap threshold, so that large buffers are reused without page faults.

    glibc retains freed memory up to twice the largest allocation that has been freed.
    """
    bytes(_MAX_BUFFER_SIZE)


def collect_garbage_rarely() -> None:
    """Raise the collection threshold: imports and large replies create many objects, few cycles."""
    gc.set_threshold(200_000)
