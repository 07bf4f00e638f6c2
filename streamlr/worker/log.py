"""The worker's logger. Keys and names come from producers, so its messages are escaped."""

import logging


def _escape_message(record: logging.LogRecord) -> bool:
    """Replace each control character in the message of `record` with its escape sequence."""
    characters = (c if c.isprintable() else repr(c)[1:-1] for c in record.getMessage())
    record.msg, record.args = "".join(characters), ()
    return True


log = logging.getLogger("streamlr.worker")
log.addFilter(_escape_message)
