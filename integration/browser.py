"""The system's Chromium and Firefox, driven by Playwright.

A thread can have only one browser at a time, so a fixture that holds one must end before another test needs its own.
"""

import os
import shutil
from contextlib import ExitStack, contextmanager

from playwright.sync_api import sync_playwright

_NO_CALLS_HOME = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
# Playwright's own profile turns off updates, safe browsing and the upload of telemetry. These turn off the rest.
_FIREFOX_NO_CALLS_HOME = {
    "app.normandy.enabled": False,
    "app.shield.optoutstudies.enabled": False,
    "browser.region.network.url": "",
    "browser.region.update.enabled": False,
    "browser.topsites.contile.enabled": False,
    "dom.push.connection.enabled": False,
    "extensions.blocklist.enabled": False,
    "extensions.systemAddon.update.enabled": False,
    "network.captive-portal-service.enabled": False,
    "network.dns.disablePrefetch": True,
    "network.trr.mode": 5,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "toolkit.telemetry.unified": False,
}


def chromium():
    """A headless Chromium. Set CHROMIUM where the program is not `chromium` on the PATH."""
    program = _program("CHROMIUM", "chromium")
    return _launched("chromium", executable_path=program, args=["--disable-gpu", *_NO_CALLS_HOME])


def firefox():
    """A headless Firefox. Set FIREFOX where the program is neither `firefox-esr` nor `firefox` on the PATH.

    Playwright usually drives a patched Firefox of its own. The channel makes it speak WebDriver BiDi to a stock one.
    """
    return _launched("firefox", **_firefox_options(is_dark=False))


@contextmanager
def new_page(browser, **options):
    """A page that is closed afterwards.

    Firefox has no BiDi command to emulate a colour scheme, so a dark page gets a Firefox whose system theme is dark.
    """
    with ExitStack() as cleanup:
        if browser.browser_type.name == "firefox" and options.get("color_scheme") == "dark":
            browser = cleanup.enter_context(browser.browser_type.launch(**_firefox_options(is_dark=True)))
        yield cleanup.enter_context(browser.new_page(**options))


def _firefox_options(*, is_dark):
    # Playwright's profile lets a local file do more than a user's Firefox would, which could hide a saved page's fault.
    preferences = {"security.fileuri.strict_origin_policy": True, "ui.systemUsesDarkTheme": int(is_dark)}
    return {
        "channel": "moz-firefox",
        "executable_path": _program("FIREFOX", "firefox-esr", "firefox"),
        "firefox_user_prefs": _FIREFOX_NO_CALLS_HOME | preferences,
        # Without this variable, a released Firefox ignores the preference that replaces its settings server.
        "env": os.environ | {"MOZ_REMOTE_SETTINGS_DEVTOOLS": "1"},
    }


def _program(variable, *names):
    found = filter(None, map(shutil.which, [os.environ[variable]] if variable in os.environ else names))
    program = next(found, None)
    assert program, f"install {variable.title()}, or set {variable} to its path"
    return program


@contextmanager
def _launched(engine, **options):
    with sync_playwright() as playwright:
        browser = playwright[engine].launch(**options)
        try:
            yield browser
        finally:
            browser.close()
