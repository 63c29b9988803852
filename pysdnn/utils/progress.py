"""Progress bars on standard error."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TypeAlias

OnProgress: TypeAlias = Callable[[float], None]


@contextlib.contextmanager
def progress_bar(
    label: str, total: int, unit: str, shown: bool, first: int = 0
) -> Iterator[OnProgress]:
    """Yield a function that takes the count done so far."""
    if not shown:
        yield lambda _done: None
        return
    from tqdm import tqdm

    with tqdm(desc=label, total=total, initial=first, unit=f" {unit}") as bar:

        def show(done: float) -> None:
            bar.update(int(done) - bar.n)

        yield show
        show(total)
