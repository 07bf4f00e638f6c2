"""A CRC-32 at the end of stored bytes, to detect corruption."""

from zlib import crc32


def append_checksum(body: bytes) -> bytes:
    """Return `body` followed by its CRC-32."""
    return body + crc32(body).to_bytes(4, "little")


def verify_checksum(data: bytes) -> bytes:
    """Return `data` without its trailing CRC-32, or raise ValueError if that does not match."""
    if append_checksum(data[:-4]) != data:
        raise ValueError("a part is missing or fails its checksum")
    return data[:-4]
