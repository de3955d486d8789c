"""Attention on PyTorch's fused op.

That op remembers each row by the logarithm of its sum. Where this is large, as when a mask hides a whole row,
the gradients would be wrong. A row of -inf would give zeros and a logarithm of 0, where softmax gives NaN.
Such a call is computed step by step.
"""

import math

import torch
from torch import Tensor

_aten = torch.ops.aten
_LARGEST_LOG_SUM = 128


def _probabilities(query: Tensor, key: Tensor, mask: Tensor | None, scale: float) -> Tensor:
    scores = (query @ key.mT).mul_(scale)
    return (scores if mask is None else scores.add_(mask)).softmax(-1)


def forward(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None, *, scale: float
) -> tuple[Tensor, Tensor]:
    """Gives the result and the logarithms, which are NaN after a call that went step by step."""
    if query.numel() and key.numel():
        result, logs = _aten._scaled_dot_product_flash_attention_for_cpu.default(
            query, key, value, attn_mask=mask, scale=scale
        )
        least, most = logs.abs().aminmax()
        if least.item() > 0 and most.item() < _LARGEST_LOG_SUM:
            return result, logs
    return _probabilities(query, key, mask, scale) @ value, query.new_full(query.shape[:-1], math.nan)


def backward(
    gradient: Tensor,
    result: Tensor,
    logs: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    *,
    scale: float,
) -> tuple[Tensor, ...]:
    if logs.numel() and not math.isnan(logs[0, 0, 0]):
        fused = _aten._scaled_dot_product_flash_attention_for_cpu_backward.default
        return tuple(
            fused(gradient, query, key, value, result, logs, 0.0, False, attn_mask=mask, scale=scale)
        )
    probabilities = _probabilities(query, key, mask, scale)
    of_scores = _aten._softmax_backward_data(gradient @ value.mT, probabilities, -1, query.dtype).mul_(scale)
    return of_scores @ key, of_scores.mT @ query, probabilities.mT @ gradient
