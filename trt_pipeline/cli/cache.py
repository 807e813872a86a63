"""`cache list` and `cache trim`."""

from __future__ import annotations

from datetime import datetime
from typing import Annotated

import typer

from trt_pipeline.errors import InputError
from trt_pipeline.storage import cache_root

app = typer.Typer(help="List or trim the cache of stage results and downloads.", no_args_is_help=True)


@app.command("list")
def list_cache() -> None:
    """Show what the cache holds, most recently used first."""
    from trt_pipeline.cache import list_entries

    entries = list_entries()
    for entry in entries:
        used = datetime.fromtimestamp(entry.last_used)
        print(f"{entry.size_bytes / 1e6:10.1f} MB  {used:%Y-%m-%d %H:%M}  {entry.path.relative_to(cache_root())}")
    print(f"{sum(entry.size_bytes for entry in entries) / 1e6:10.1f} MB  in {cache_root()}")


@app.command()
def trim(
    max_size: Annotated[str, typer.Option(metavar="SIZE", help="How much to keep, such as 5GB.")] = "0",
) -> None:
    """Remove the least recently used entries. Bundles do not depend on them."""
    from pydantic import ByteSize, TypeAdapter, ValidationError

    from trt_pipeline import cache

    try:
        limit = TypeAdapter(ByteSize).validate_python(max_size)
    except ValidationError as error:
        raise InputError(f'--max-size "{max_size}" is not a size. Write it like 500MB or 5GiB.') from error
    removed = cache.trim(limit)
    print(f"Removed {len(removed)} entries, {sum(entry.size_bytes for entry in removed) / 1e6:.1f} MB.")
