"""Each op that kernels cover, by family. It needs only PyTorch, so that a check on a GPU can use it too."""

import math

import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_leaves

EDGES = [0.0, -0.0, 1, -1, 3, -3, 6, 0.5, 25, -25, 95, -95, -110, 1e-30, math.inf, -math.inf, math.nan]

ELEMENTWISE = {
    "arithmetic": lambda x, y: [
        *(x + y, x.add(y, alpha=2), x - 3, x.sub(y, alpha=0.5), 1 - x, x * y, x / y, x / 3, -x, x.abs()),
        *(x.addcmul(x, y, value=2), x.addcdiv(x, y), x.reciprocal(), x.sign(), torch.ones_like(x) * y),
    ],
    "powers": lambda x, y: [x.sqrt(), x.rsqrt(), *(x**n for n in (2, 3, 0.5, -0.5, -1, -2, 4, 1.5))],
    "maths": lambda x, y: [x.exp(), x.expm1(), x.log(), x.log1p(), x.tanh(), x.erf(), x.sin(), x.cos()],
    "choices": lambda x, y: [
        *(
            x.maximum(y),
            x.minimum(y),
            x.clamp(-1, 3),
            x.clamp(min=0.5),
            x.clamp_max(1),
            torch.where(x > y, x, y * 2),
        ),
        *(
            x.masked_fill(y <= 0, -math.inf),
            x == y,
            x != 1,
            (x >= 0.1) & (y < 1),
            ~(x.isnan() | (y > 0)),
            x.bool(),
        ),
    ],
    "activations": lambda x, y: [
        *(
            x.relu(),
            F.leaky_relu(x, 0.2),
            F.relu6(x),
            F.hardsigmoid(x),
            F.hardswish(x),
            x.sigmoid(),
            F.silu(x),
        ),
        *(
            F.gelu(x.clamp(max=100)),
            F.gelu(x, approximate="tanh"),
            F.softplus(x),
            F.softplus(x, 2, 5),
            F.elu(x, 0.7),
            F.selu(x),
        ),
    ],
}


def batch_norm(x, training, weight=None):
    statistics = x.new_full([x.shape[1]], 0.5).detach(), x.new_full([x.shape[1]], 2).detach()
    return F.batch_norm(x, *statistics, weight, weight, training), *statistics


def rotated(x):
    first, second = x.chunk(2, -1)
    return torch.cat([-second, first], -1) * x + torch.cat([-x[..., 17:], x[..., :17]], -1)


# x and y are [5, 6, 7, 34].
OTHERS = {
    "reductions": lambda x, y: [
        *(x.sum(), x.sum(1), x.sum((0, 2), True), x.sum(-1), x.mean(), x.mean((1, 3)), x.amax(-1), x.amin(0)),
        *(x.var(-1), x.std((0, 2), correction=0), *torch.var_mean(x, 1, correction=2), x[:, :3].sum(1)),
        *(torch.linalg.vector_norm(x, order, -1) for order in (1, 2, float("inf"))),
    ],
    "softmax": lambda x, y: [
        f(x * 5, axis) for f in (F.softmax, F.log_softmax, torch.ops.aten._safe_softmax) for axis in (-1, 1)
    ],
    "layer_norm": lambda x, y: [
        F.layer_norm(x, [34], y[0, 0, 0], y[0, 0, 1]),
        F.layer_norm(x + 9, [7, 34]),
        F.rms_norm(x, [34], y[0, 0, 0]),
    ],
    "group_norm": lambda x, y: [
        F.group_norm(x, 2, y[0, :, 0, 0], y[1, :, 0, 0]),
        F.group_norm(x, 6),
        F.instance_norm(x),
    ],
    "batch_norm": lambda x, y: [
        *(
            batch_norm(x, True, y[0, :, 0, 0]),
            batch_norm(x, False, y[0, :, 0, 0]),
            batch_norm(x.permute(0, 3, 1, 2), True),
        ),
        batch_norm(x.flatten(0, 2), True),
    ],
    "losses": lambda x, y: [
        loss(x, y, reduction=reduction)
        for reduction in ("none", "mean", "sum")
        for loss in (
            F.mse_loss,
            F.huber_loss,
            F.smooth_l1_loss,
            F.l1_loss,
            F.binary_cross_entropy_with_logits,
        )
    ],
    "movement": lambda x, y: [
        *(
            rotated(x),
            torch.stack([x, y * 2], 2),
            torch.cat([x, y[:2]]) * 2,
            sum(x.unbind(2)),
            x[:, :2][:, 1] * 2,
        ),
        *(
            x.permute(3, 0, 2, 1).reshape(17, -1) + 1,
            x[..., :1, :1].expand_as(y).contiguous(),
            x.lerp(y, 0.7),
        ),
    ],
    "conversions": lambda x, y: [x.bfloat16() * 3, x.bfloat16().float(), (x > 0) * y, x.bfloat16() > 0.1],
}


def with_gradients(function, *inputs):
    """Each result has inputs of its own, so that one's NaN hides nothing of another's."""
    count = len(function(*inputs))
    return count, lambda *many: [function(*many[2 * i : 2 * i + 2])[i] for i in range(count)]


def observe(function, inputs):
    inputs = [x.detach().clone().requires_grad_() for x in inputs]
    results = tree_leaves(function(*inputs))
    varying = [result for result in results if result.requires_grad]
    weights = [torch.linspace(1, 2, r.numel()).view(r.shape).to(r) for r in varying]
    return results + list(torch.autograd.grad(varying, inputs, weights, materialize_grads=True))
