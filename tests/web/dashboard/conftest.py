import pytest

from tests.plotting.browser import page, shared_page, touch_screen  # noqa: F401
from tests.servers import find_free_port


@pytest.fixture(scope="package")
def port():
    """Return one port for all tests, since the browser caches compiled scripts by URL."""
    return find_free_port()
