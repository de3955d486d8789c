"""Seeded chains of layers whose operands come in odd layouts and mixed types."""

import math
import random

import torch
import torch.nn.functional as F

SIZES = [1, 1, 2, 3, 4, 6, 8, 17]


def tidied(x):
    """The reference, in float64, keeps clear of odd layouts. In a few, PyTorch's own gradients are wrong."""
    return x.clone(memory_format=torch.contiguous_format) if x.dtype is torch.float64 else x


class Chain:
    """A function of `inputs`, which grow as its layers ask for operands. Each layer gives rank 4."""

    def __init__(self, seed):
        self.choose = random.Random(seed)
        torch.manual_seed(seed)
        self.inputs, self.names, self._layers = [], [], []
        self.is_mixed = self.choose.random() < 0.3
        self._first = self.operand([self.size() for _ in range(4)], self.any_dtype())
        x = self._first(self.inputs)
        for _ in range(self.choose.randint(2, 4)):
            make = self.choose.choice(LAYERS)
            self.names.append(make.__name__)
            self._layers.append(make(self, x))
            x = self._layers[-1](x, self.inputs)
        if not any(each.requires_grad for each in self.inputs):
            self.inputs[0].requires_grad_()

    def __call__(self, *inputs, after_layer=lambda x: x):
        x = self._first(inputs)
        for layer in self._layers:
            x = after_layer(layer(x, inputs))
        return x

    def size(self):
        return self.choose.choice(SIZES)

    def any_dtype(self):
        return self.choose.choice([torch.float32, torch.bfloat16]) if self.is_mixed else torch.float32

    def operand(self, shape, dtype, scale=1.0, learns=None):
        """Adds an input. Gives what makes the operand of it: the graph may expand and permute it."""
        choose, rank, index = self.choose, len(shape), len(self.inputs)
        narrow = [1 if choose.random() < 0.12 else size for size in shape]
        order = choose.sample(range(rank), rank) if choose.random() < 0.4 else list(range(rank))
        stored = [narrow[axis] for axis in order]
        if dtype is torch.bool:
            values = (torch.randint(1, 256, stored) * (torch.rand(stored) < 0.6)).byte()
        else:
            values = (torch.randn(stored) * scale).to(dtype)
        values = self._scattered(values).view(dtype) if dtype is torch.bool else self._scattered(values)
        if choose.random() < 0.3:
            values = values.expand([shape[axis] for axis in order])
        learns = choose.random() < 0.6 if learns is None else learns
        self.inputs.append(values.detach().requires_grad_(learns and dtype is not torch.bool))
        back = [order.index(axis) for axis in range(rank)]
        return lambda inputs: tidied(inputs[index].permute(back).expand(shape))

    def _scattered(self, values):
        """In any order of its axes, with gaps, an offset, and any strides for its axes of size 1."""
        choose = self.choose
        if choose.random() < 0.5:
            return values
        strides, span = [0] * values.dim(), choose.choice([1, 1, 1, 2])
        for axis in choose.sample(range(values.dim()), values.dim()):
            strides[axis] = span if values.shape[axis] > 1 else choose.choice([1, span, 50])
            span *= values.shape[axis] + choose.choice([0, 0, 0, 1])
        offset = choose.choice([0, 0, 3])
        return values.new_zeros(span + offset).as_strided(values.shape, strides, offset).copy_(values)


def convolution(chain, x):
    choose, channels = chain.choose, x.shape[1]
    groups = choose.choice([n for n in (1, 1, 1, 2, channels) if channels % n == 0])
    kernel = [choose.choice([1, 1, 2, 3]) for _ in range(2)]
    padding = [max(size - x.shape[2 + axis], choose.randint(0, 1)) for axis, size in enumerate(kernel)]
    stride, outputs, is_transposed = (
        choose.randint(1, 2),
        groups * choose.choice([1, 3]),
        choose.random() < 0.2,
    )
    shape = [channels, outputs // groups] if is_transposed else [outputs, channels // groups]
    weight, bias = chain.operand(shape + kernel, x.dtype, 0.4), chain.operand([outputs], x.dtype)
    if is_transposed:
        return lambda x, i: F.conv_transpose2d(x, weight(i), bias(i), stride, groups=groups)
    return lambda x, i: F.conv2d(x, weight(i), bias(i), stride, padding, groups=groups)


def resampling(chain, x):
    layers = [
        lambda x, _: F.avg_pool2d(x, 2, 2, 1),
        lambda x, _: F.adaptive_avg_pool2d(x, (2, 3)),
        lambda x, _: F.pad(x, (1, 0, 0, 2), value=0.5),
        lambda x, _: F.interpolate(x, (3, 4)),
        lambda x, _: F.interpolate(x, (2, 5), mode="bilinear"),
    ]
    # After another layer, rounding would decide the ties.
    return chain.choose.choice(layers + [lambda x, _: F.max_pool2d(x, 2, 1, 1)] * 3 * (len(chain.names) == 1))


def linear(chain, x):
    width = chain.size()
    weight, bias = chain.operand([width, x.shape[-1]], x.dtype, 0.4), chain.operand([width], x.dtype)
    return lambda x, i: F.linear(x, weight(i), bias(i))


def batched_product(chain, x):
    other = chain.operand([*x.shape[:2], x.shape[-1], chain.size()], x.dtype, 0.4)
    return lambda x, i: x @ other(i)


def attention(chain, x):
    batch, heads, length, width = x.shape
    other, role, scale = chain.size(), chain.choose.randrange(3), 1 / math.sqrt(width)
    lengths = [(length, other, other), (other, length, length), (other, length, length)][role]
    operands = [chain.operand([batch, heads, n, width], x.dtype, learns=True) for n in lengths]
    mask_shape = chain.choose.choice([[], [batch, 1], [batch, heads]]) + list(lengths[:2])
    mask, has_mask = chain.operand(mask_shape, x.dtype, learns=False), chain.choose.random() < 0.6

    def layer(x, i):
        query, key, value = (x if place == role else operand(i) for place, operand in enumerate(operands))
        scores = query @ key.mT * scale
        return (scores + mask(i) if has_mask else scores).softmax(-1) @ value

    return layer


def norm(chain, x):
    kind = chain.choose.choice(["layer", "group", "batch", "fixed", "sequence"])
    channels, dtype = x.shape[-1 if kind == "layer" else 1], chain.choose.choice([x.dtype, torch.float32])
    weight, bias = chain.operand([channels], dtype), chain.operand([channels], dtype)
    groups = chain.choose.choice([n for n in (1, 2, channels) if channels % n == 0])
    if kind == "layer":
        return lambda x, i: F.layer_norm(x, [channels], weight(i), bias(i), 0.1)
    if kind == "fixed" or x[0, 0].numel() == 1:
        mean = chain.operand([channels], dtype, learns=False)
        return lambda x, i: F.batch_norm(x, mean(i) * 2, mean(i).exp(), weight(i), bias(i))
    if kind == "group":
        return lambda x, i: F.group_norm(x, groups, weight(i), bias(i), 0.1)
    if kind == "sequence":
        return lambda x, i: F.batch_norm(x.flatten(2), None, None, weight(i), bias(i), True, eps=0.1)[
            :, :, None
        ]
    return lambda x, i: F.batch_norm(x, None, None, weight(i), bias(i), True, eps=0.1)


def arithmetic(chain, x):
    shape = [chain.choose.choice([size, size, 1]) for size in x.shape][chain.choose.randint(0, 3) :]
    other = chain.operand(shape, chain.any_dtype())
    return chain.choose.choice(
        [
            lambda x, i: F.gelu(x + other(i)),
            lambda x, i: (x / 3 - other(i)).sin(),
            lambda x, i: x * other(i).clone(),
            lambda x, i: x * (other(i) * 1),
            lambda x, i: (x + other(i)).log_softmax(1),
            lambda x, i: torch.cat([x.tanh(), other(i).expand_as(x)], 1),
        ]
    )


def masking(chain, x):
    mask = chain.operand([chain.choose.choice([size, 1]) for size in x.shape], torch.bool)
    return chain.choose.choice(
        [
            lambda x, i: x * mask(i),
            lambda x, i: x.masked_fill(~mask(i), 0.5),
            lambda x, i: x * mask(i).to(x.dtype) + mask(i),
        ]
    )


def movement(chain, x):
    order, axis, dtype = chain.choose.sample(range(4), 4), chain.choose.randrange(4), chain.any_dtype()
    return chain.choose.choice(
        [
            lambda x, _: x.permute(order),
            lambda x, _: x.permute(order).contiguous(),
            lambda x, _: x.mean(axis, keepdim=True).expand(x.shape),
            lambda x, _: x.narrow(axis, 0, (x.shape[axis] + 1) // 2),
            lambda x, _: x.clone() if x.dtype is torch.float64 else x.to(dtype, copy=True),
        ]
    )


LAYERS = [convolution, resampling, linear, batched_product, attention, norm, arithmetic, masking, movement]
LAYERS += [convolution, attention, norm, arithmetic, movement]
