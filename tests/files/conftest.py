from types import SimpleNamespace

import pytest

from streamlr.files import Layout, read
from streamlr.files.rows import concatenate_rows


@pytest.fixture
def set_block_size(monkeypatch):
    """Set the size in bytes of a file's blocks, so that a small file spans several."""
    return lambda size: monkeypatch.setattr("streamlr.files.formats.blocks.BLOCK_BYTES", size)


@pytest.fixture(params=["one_block", "many_blocks"])
def any_block_size(request, set_block_size):
    if request.param == "many_blocks":
        set_block_size(40)


@pytest.fixture
def read_table(tmp_path):
    """Read text, bytes or a path, and concatenate the chunks into lists."""

    def read_table(content, **flags):
        path = content
        if isinstance(content, str | bytes):
            path = tmp_path / "data"
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        chunks = list(read(path, Layout(**flags)))
        if not chunks:
            return SimpleNamespace(chunks=[])
        rows = concatenate_rows(chunks)
        batch, y_by_key = rows.batch, {}
        if batch.keys:
            for code, y in zip(batch.keys.codes, batch.y.tolist(), strict=True):
                y_by_key.setdefault(batch.keys.names[code], []).append(y)
        return SimpleNamespace(
            **{field: getattr(batch, field).tolist() for field in "xywt"},
            batch=batch,
            lines=rows.lines.tolist(),
            skipped=rows.skipped,
            reasons=dict(rows.first_skipped),
            groups=list(y_by_key.items()),
            is_reordered=rows.is_reordered,
            chunks=chunks,
        )

    return read_table
