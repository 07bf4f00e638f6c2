FROM python:3.15-slim

ENV NUMBA_CACHE_DIR=/var/cache/streamlr PYTHONUNBUFFERED=1
WORKDIR /app

COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY streamlr streamlr
RUN pip install --no-cache-dir --only-binary :all: --constraint constraints.txt . && rm -r streamlr

# The cache stays writable, because on another kind of CPU the engine is compiled again.
RUN useradd --uid 10001 --create-home streamlr && install -d -o streamlr "$NUMBA_CACHE_DIR"
USER 10001
RUN python -c "from streamlr.engine.group import load_engine; load_engine()"

COPY workers workers
CMD ["python", "workers/worker.py"]
