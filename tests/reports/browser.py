import shutil
from contextlib import contextmanager

import pytest

_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


@contextmanager
def opened(path):
    """The page, which must ask for nothing but itself."""
    playwright = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium")):
        pytest.skip("needs chromium")
    with playwright.sync_playwright() as driver:
        # Escaping must hold by itself, without the page's content security policy.
        page = driver.chromium.launch(executable_path=program, args=_FLAGS).new_page(
            bypass_csp=True
        )
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        yield page
        assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
