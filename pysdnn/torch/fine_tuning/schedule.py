"""What each step of `fssl` does: its learning rate, and its part in the rounds of pruning."""

import bisect
from collections.abc import Callable

_WARM_UP, _PRUNING = 0.05, 0.35  # the shares of the steps at which they end
_ROUNDS = 6
_START = 1.15  # times `keep`, that `prune` leaves. It chooses better than a short training does.

_LEAST_EPOCHS, _MOST_EPOCHS, _WANTED_STEPS = 3, 30, 800


def default_epochs(steps_an_epoch: int, is_near: bool) -> int:
    """Return how long to train: twice as long where the weights must move far."""
    epochs = max(_LEAST_EPOCHS, round(_WANTED_STEPS / steps_an_epoch))
    return min(_MOST_EPOCHS, epochs if is_near else 2 * epochs)


def first_share(keep: float) -> float:
    """Return the share of the weights that `prune` leaves for training to start from."""
    return min(_START * keep, (1 + keep) / 2)


class Schedule:
    """Steps count from 0.

    Attributes:
        bounds: The steps before which a round starts, and then that before which the last ends.
    """

    def __init__(self, steps: int, start: Callable[[float], float]) -> None:
        self._steps, self._start = steps, start
        first, end = int(_WARM_UP * steps), max(1, int(_PRUNING * steps))
        self.bounds = sorted({first + (end - first) * n // _ROUNDS for n in range(_ROUNDS + 1)})

    def rate(self, step: int) -> float:
        """Return the share of the peak: it rises, holds while groups go, and falls to nothing."""
        rise = (step + 1) / (self.bounds[0] + 1)
        return min(1, rise, (self._steps - step) / max(1, self._steps - self.bounds[-1]))

    def shrinkage(self, step: int) -> float:
        """Return what the groups due to go lose of their norms, so as to end the round at zero."""
        number = bisect.bisect(self.bounds, step)
        return 1 / (self.bounds[number] - step) if 0 < number < len(self.bounds) else 0

    def share(self, step: int) -> Callable[[float], float] | None:
        """Return what the round from this bound leaves of a `keep`, or None after the last."""
        left = 1 - (self.bounds.index(step) + 1) / (len(self.bounds) - 1)
        return None if left < 0 else lambda keep: keep + (self._start(keep) - keep) * left**3
