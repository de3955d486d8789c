"""What kernels for a GPU are held against, under the emulator and on a real one. It needs only PyTorch."""

import itertools

import torch
import torch.nn.functional as F
from torch import nn


def normed(x, weight):
    return F.layer_norm(x, x.shape[-1:], weight, weight * 2)


def batch_normed(x, weight):
    return F.batch_norm(x, None, None, weight, weight * 2, training=True)


# A function, its operands' shapes, and what the source of one of its kernels has under that mapping.
MAPPINGS = {
    "vectors with a tail": (lambda x, y: x.sin() * y, [(3, 1029), (1029,)], "item % vectors"),
    "a transpose": (lambda x, y: (x.mT * 2).contiguous() + y, [(2, 70, 45), (2, 45, 70)], "Tile<"),
    "rows within a warp": (lambda x: x.softmax(-1), [(37, 12)], "fold_row<Max<f32>, [24],"),
    "rows of several warps": (lambda x: x.softmax(-1), [(5, 1003)], "fold_row<Max<f32>, (128|256),"),
    "rows in chunks": (lambda x: (x - x.mean()).square().sum(), [(70_001,)], r"launch.stage <= 1"),
    "rows of several loops": (batch_normed, [(9, 3, 40, 100), (3,)], r"launch.stage <= 0"),
    "columns": (lambda x: x.sum(1) * 2, [(2, 301, 270)], "fold_column"),
    "few columns": (lambda x: x.var(0) + x.amax(0), [(3000, 3)], "fold_column"),
    "rows and columns": (normed, [(150, 200), (200,)], r"fold_row.*\n(.*\n)*.*c\d+\[l\] = fold_column"),
    "wide rows and columns": (normed, [(9, 4500), (4500,)], r"partials\d+\[chunk \* width \+ i"),
}


class Block(nn.Module):
    def __init__(self, width, dropout, is_gated):
        super().__init__()
        self.heads, self.dropout, self.is_gated = width // 64, nn.Dropout(dropout), is_gated
        self.norms = nn.ModuleList((nn.RMSNorm if is_gated else nn.LayerNorm)(width) for _ in range(2))
        sizes = (
            (width, 3 * width),
            (width, width),
            (width, 4 * width),
            (width * (2 if is_gated else 4), width),
        )
        self.attend, self.mix, self.up, self.down = (nn.Linear(*each, bias=not is_gated) for each in sizes)

    def forward(self, x):
        parts = self.attend(self.norms[0](x)).unflatten(-1, (3, self.heads, 64)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(*parts.unbind(), dropout_p=self.dropout.p, is_causal=True)
        x = x + self.dropout(self.mix(attended.transpose(1, 2).flatten(2)))
        wide = self.up(self.norms[1](x))
        gate, value = wide.chunk(2, -1)
        return x + self.dropout(self.down(F.silu(gate) * value if self.is_gated else F.gelu(wide)))


class LanguageModel(nn.Module):
    def __init__(self, layers, width, classes, dropout, is_gated=False):
        super().__init__()
        self.table, self.norm = nn.Embedding(classes, width), nn.LayerNorm(width)
        nn.init.normal_(self.table.weight, std=0.02)
        self.blocks = nn.Sequential(*(Block(width, dropout, is_gated) for _ in range(layers)))

    def forward(self, tokens):
        logits = F.linear(self.norm(self.blocks(self.table(tokens))), self.table.weight)
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        return F.cross_entropy(logits.flatten(0, 1), tokens.roll(-1, 1).flatten())


class ImageModel(nn.Module):
    def __init__(self, stages):
        super().__init__()
        widths = [3, *(32 << stage for stage in range(stages))]
        self.layers = nn.Sequential()
        for before, after in itertools.pairwise(widths):
            for convolution in (
                nn.Conv2d(before, after, 3, 2, 1, bias=False),
                nn.Conv2d(after, after, 3, 1, 1, bias=False),
            ):
                self.layers.extend([convolution, nn.BatchNorm2d(after), nn.SiLU()])
        self.head = nn.Linear(widths[-1], 10)

    def forward(self, images):
        logits = self.head(self.layers(images).mean((2, 3)))
        return F.cross_entropy(logits, torch.arange(len(images), device=images.device) % 10)


def job(name, is_large, dropout=0.0):
    """A model, and the batch for which it gives a loss."""
    torch.manual_seed(0)
    if name == "images":
        return ImageModel(5 if is_large else 1), torch.randn(
            [128, 3, 224, 224] if is_large else [4, 3, 20, 20]
        )
    layers, width, classes, batch = (12, 768, 50304, (16, 1024)) if is_large else (1, 64, 4100, (2, 65))
    return LanguageModel(layers, width, classes, dropout, name == "gated text"), torch.randint(classes, batch)


JOBS = ("text", "gated text", "images")
