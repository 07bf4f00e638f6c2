"""A type checker knows each method's parameters and result, in both clients."""

import subprocess
import sys
from pathlib import Path

PROGRAM = """
from typing import assert_type
from streamlr import AsyncClient, Client, Event, State

def blocking(client: Client) -> None:
    assert_type(client.state("m"), State)
    assert_type(client.events("m"), list[Event])
    client.keys("m", colour="red")  # type: ignore[call-arg]

async def awaited(client: AsyncClient) -> None:
    assert_type(await client.state("m"), State)
    assert_type((await client.keys("m"))[0].key, str)
    async for event in client.events("m", follow=True):
        assert_type(event, Event)
    await client.state(3)  # type: ignore[arg-type]
"""


def test_mypy_infers_parameters_and_results_of_both_clients(tmp_path):
    """With the project's configuration, mypy reuses the cache that `make lint` has filled."""
    (program := tmp_path / "program.py").write_text(PROGRAM)
    command = sys.executable, "-m", "mypy", program
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
