"""Writes tiny_vit.onnx: a small vision transformer with a convolutional stem, as PyTorch exports it.

Needs torch and onnx. The weights are seeded and untrained.
"""

from pathlib import Path

import torch
from torch import nn

WIDTH = 16
HEADS = 2


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(WIDTH)
        self.attention = nn.MultiheadAttention(WIDTH, HEADS, batch_first=True)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 2 * WIDTH), nn.GELU(), nn.Linear(2 * WIDTH, WIDTH)
        )

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        normed = self.attention_norm(tokens)
        tokens = tokens + self.attention(normed, normed, normed)[0]
        result: torch.Tensor = tokens + self.mlp(tokens)
        return result


class TinyViT(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(3, WIDTH, 4, stride=4, bias=False)
        self.norm = nn.BatchNorm2d(WIDTH)
        self.layers = nn.ModuleList(Block() for _ in range(2))
        self.head = nn.Linear(WIDTH, 10)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        tokens = self.norm(self.conv(image)).relu().flatten(2).transpose(1, 2)
        for layer in self.layers:
            tokens = layer(tokens)
        logits: torch.Tensor = self.head(tokens.mean(1))
        return logits


def main() -> None:
    torch.manual_seed(0)
    model = TinyViT().eval()
    for tensor in model.state_dict().values():
        if tensor.is_floating_point():
            tensor.add_(torch.rand_like(tensor) * 0.1)  # No tensor is all zeros or ones after training.
    torch.onnx.export(
        model,
        (torch.randn(2, 3, 16, 16),),
        Path(__file__).with_name("tiny_vit.onnx"),
        input_names=["image"],
        output_names=["logits"],
        dynamic_axes={"image": {0: "batch"}, "logits": {0: "batch"}},
        opset_version=17,
        do_constant_folding=False,
        dynamo=False,
    )


if __name__ == "__main__":
    main()
