"""Shared by the tests of HTML reports."""

MARKUP = '</script><img src=x onerror="document.title=1">$^$'


def read_rows(table):
    return [row.split("\t") for row in table.locator("tbody tr").all_inner_texts()]
