"""Progress bars."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

Advance = Callable[[int], object]


def is_watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


class Bars(NamedTuple):
    shown: bool = False
    delay: float = 0  # in seconds

    @contextmanager
    def show(self, label: str, total: int) -> Iterator[Advance]:
        """Yields a function that takes the rows just finished."""
        if not self.shown:
            yield lambda count: None
            return
        from tqdm.auto import tqdm

        with tqdm(desc=label, total=total, unit="row", unit_scale=True, delay=self.delay) as bar:
            yield bar.update
