"""Actions on the server's page, for Playwright tests."""

from playwright.sync_api import expect

expect.set_options(timeout=60_000)


def open_page(page, url):
    page.goto(url)
    expect(page.locator("#choose")).to_be_enabled()
    return page


def download_file(page, name="CSV", role="link"):
    with page.expect_download() as download:
        page.get_by_role(role, name=name).press("Enter")
    return download.value
