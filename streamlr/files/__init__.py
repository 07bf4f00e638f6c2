"""Read observations in chunks from delimited text, workbooks, JSON, Parquet or standard input.

`formats` splits a source into `Cells`, for the columns that `selection` chooses. `values` parses
the cells as numbers or dates. `reader` combines the two, skips unusable rows and yields `Rows`,
which `sorting` puts in time order.
"""

from streamlr.files.layout import Layout
from streamlr.files.reader import read
from streamlr.files.rows import Rows, Skipped

__all__ = ["Layout", "Rows", "Skipped", "read"]
