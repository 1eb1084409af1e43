"""The check for errors that every Playwright test applies to its pages."""

from contextlib import contextmanager


@contextmanager
def open_checked_page(browser):
    """Yield a new page of a browser or context, and fail on any error or warning that it reports.

    Chromium logs each failed request as a console error. A test that causes one appends a part of
    the message, such as "status of 409", to `page.expected_errors`.
    """
    page, errors = browser.new_page(), []
    page.expected_errors, page.unload_warnings = [], []
    allowed_prefixes = "http://127.0.0.1:", "blob:", "data:", "file:"

    def record_console_message(message):
        is_expected = any(text in message.text for text in page.expected_errors)
        if message.type in ("error", "warning", "assert") and not is_expected:
            errors.append(f"{message.text} ({message.location['url']})")

    def handle_dialog(dialog):
        (page.unload_warnings if dialog.type == "beforeunload" else errors).append(dialog.type)
        dialog.accept()

    page.on("console", record_console_message)
    page.on("pageerror", lambda error: errors.append(error.stack or error.message))
    page.on("dialog", handle_dialog)
    page.on("request", lambda r: r.url.startswith(allowed_prefixes) or errors.append(r.url))
    try:
        yield page
    finally:
        page.close()
        assert not errors, errors
