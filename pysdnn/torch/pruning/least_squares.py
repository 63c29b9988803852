"""Fits a sparse matrix to a layer's wanted outputs, by ADMM (Boža 2024, arXiv:2401.02938).

Every matrix here has a first axis for a convolution's groups.
"""

from collections.abc import Callable

import torch
from torch import Tensor

_ITERATIONS, _TIGHTENING = 16, 6
_PENALTY = 0.7  # ADMM's rho, for inputs of unit variance
_RELAXATION = 1.5  # see Boyd et al. 2011, section 3.4.3
_DAMPING = 0.07  # towards the dense weights, since samples are few
_MOST_GAIN = 2


class Sums:
    """The weighted sums over rows of inputs and wanted outputs that a fit needs."""

    def __init__(self, matrix: Tensor, groups: int) -> None:
        self._dense = matrix.unflatten(0, (groups, -1))
        _, outputs, inputs = self._dense.shape
        self._total = 0.0
        self._x, self._y = matrix.new_zeros(groups, 1, inputs), matrix.new_zeros(groups, 1, outputs)
        self._xx = matrix.new_zeros(groups, inputs, inputs)
        self._yx = torch.zeros_like(self._dense, memory_format=torch.contiguous_format)
        self._yy = torch.zeros_like(self._y)

    def add(self, x: Tensor, y: Tensor, weights: Tensor) -> None:
        """Add rows. The sums are about the running means, or a large mean would swamp them."""
        if not (added := float(weights.sum())):
            return
        x, y = (it.unflatten(1, (len(self._dense), -1)).transpose(0, 1) for it in (x, y))
        before, self._total = self._total, self._total + added
        roots, centred = weights.sqrt()[:, None], []
        for rows, mean in ((x, self._x), (y, self._y)):
            own = (weights / added)[None] @ rows
            shift = (own - mean) * (before * added / self._total) ** 0.5
            centred.append(torch.cat([(rows - own).mul_(roots), shift], 1))
            mean += (own - mean) * (added / self._total)
        x, y = centred
        self._xx.baddbmm_(x.mT, x)
        self._yx.baddbmm_(y.mT, x)
        self._yy += y.square().sum(1, keepdim=True)

    def with_wanted_variance(self, matrix: Tensor) -> Tensor:
        """Return a fitted matrix scaled up, since least squares shrinks what it cannot explain."""
        rows = matrix.reshape(self._dense.shape)
        found = ((rows @ self._xx) * rows).sum(2).flatten()
        gains = (self._yy.flatten() / found).sqrt().nan_to_num(1).clamp(max=_MOST_GAIN)
        return matrix * gains[:, None]

    def offsets(self, matrix: Tensor) -> Tensor | None:
        """Return the biases that suit a fitted matrix, or None if there were no rows."""
        found = self._y - self._x @ matrix.reshape(self._dense.shape).mT
        return found.flatten() if self._total else None

    def solve(
        self, choose: Callable[[Tensor, float], Tensor], has_offset: bool, importance: Tensor
    ) -> Tensor:
        """Return the sparse matrix with about the least squared error.

        Args:
            choose: Takes each weight's worth, and the share of the groups due to go that may
                still stay. Returns the mask.
            has_offset: Whether a bias can take up the means.
            importance: Of each output.
        """
        total = self._total or 1.0
        gram, wanted = self._xx / total, self._yx / total
        if not has_offset:
            gram, wanted = gram.baddbmm(self._x.mT, self._x), wanted.baddbmm(self._y.mT, self._x)
        variances = gram.diagonal(dim1=1, dim2=2)[:, None]
        scales = (variances + 1e-6 * (float(variances.mean()) or 1.0)).sqrt()
        sparse = self._dense * scales
        wanted = wanted / scales + _DAMPING * sparse
        gram = gram / scales / scales.mT
        gram.diagonal(dim1=1, dim2=2).add_(_DAMPING + _PENALTY)
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram))

        duals = torch.zeros_like(sparse)
        for done in range(1, _ITERATIONS + 1):
            solved = wanted.add(sparse - duals, alpha=_PENALTY) @ inverse
            whole = sparse.lerp(solved, _RELAXATION).add_(duals)
            worth = whole.square().flatten(0, 1).mul_(importance[:, None])
            mask = choose(worth, max(0, 1 - done / _TIGHTENING) ** 3)
            sparse = whole.where(mask.reshape(whole.shape), 0)
            duals = whole - sparse
        return (sparse / scales).flatten(0, 1)  # type: ignore[no-any-return]
