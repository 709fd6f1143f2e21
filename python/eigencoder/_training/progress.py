"""Progress bars."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Advance = Callable[[int], object]


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


@contextmanager
def progress(verbose: bool | int | str, label: str, total: int) -> Iterator[Advance]:
    """Yields a function that takes the rows just finished."""
    automatic = verbose == "auto"
    if not (_is_watched() if automatic else verbose):
        yield lambda count: None
        return
    from tqdm.auto import tqdm

    with tqdm(desc=label, total=total, unit="row", unit_scale=True, delay=2 * automatic) as bar:
        yield bar.update
