"""`mien cache`."""

from typer import Typer

from mien.cli.console import print_stderr, print_stdout

app = Typer(
    help="List or delete the face crops and models that Mien has cached.", no_args_is_help=True
)


def describe_cache() -> str:
    from mien.utils.cache import get_cache_root

    return f"Face crops are kept in {get_cache_root()} until you run `mien cache clear`."


@app.command("list")
def list_entries() -> None:
    """Show what is cached, where, and its size."""
    from mien.utils.cache import get_cache_root, list_cache

    entries = list_cache()
    for entry in entries:
        print_stdout(f"{entry.size_bytes / 1e6:9.1f} MB  {entry.directory}: {entry.description}")
    if not entries:
        print_stderr(f"Nothing is cached in {get_cache_root()}.")


@app.command("clear")
def clear_entries() -> None:
    """Delete everything that Mien has cached. It is recreated when needed."""
    from mien.utils.cache import clear_cache_entry, list_cache

    for entry in list_cache():
        clear_cache_entry(entry)
        print_stdout(f"Deleted {entry.description}: {entry.directory}")
