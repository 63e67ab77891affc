"""Temperature scaling (Guo et al. 2017): one number that makes probabilities true, and changes no label."""

from collections.abc import Sequence

import torch
from torch import Tensor

_LOG_TEMPERATURES = torch.linspace(-3, 3, 601, dtype=torch.float64)
# Of a normal prior on the logarithm. Without one, a few pairs that are all right would ask for certainty.
_PRIOR_SPREAD = 0.5


def fit_temperature(logits: Tensor, gold: Sequence[Sequence[int]]) -> float:
    """Finds the likeliest temperature for pairs that the model did not learn from.

    Args:
        logits: `[N,labels]`.
        gold: Each pair's right labels, of which any counts.

    Returns:
        What to divide logits by.
    """
    wrong = torch.tensor([[label not in right for label in range(logits.shape[1])] for right in gold])

    def cost(log_temperature: Tensor) -> float:
        log_probabilities = (logits.double() / log_temperature.exp()).log_softmax(-1)
        log_likelihood = log_probabilities.masked_fill(wrong, -torch.inf).logsumexp(-1).sum()
        return float((log_temperature / _PRIOR_SPREAD) ** 2 / 2 - log_likelihood)

    return float(min(_LOG_TEMPERATURES, key=cost).exp())
