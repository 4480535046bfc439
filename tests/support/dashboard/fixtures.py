import pytest

from tests.support.browser import Tab, launch_chromium


# Playwright runs an event loop in this thread, which must be closed before other modules run.
@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with launch_chromium(tmp_path_factory.mktemp("browser")) as browser:
        yield browser


@pytest.fixture
def tab(browser, oko):
    """Fails the test on any console error, including a Content Security Policy violation."""
    tab = Tab(browser)
    yield tab
    console_errors = list(tab.console_errors)
    tab.profile.close()
    assert console_errors == []
