from tests.plotting.browser import page, shared_page  # noqa: F401
