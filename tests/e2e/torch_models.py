"""Small models for the backend's tests."""

import torch
from torch import nn


class Block(nn.Module):
    def __init__(self, dropout=0.0):
        super().__init__()
        self.norm, self.qkv, self.out = nn.LayerNorm(8), nn.Linear(8, 24), nn.Linear(8, 8)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x):
        q, k, v = (part.unflatten(-1, (2, 4)).transpose(1, 2) for part in self.qkv(self.norm(x)).chunk(3, -1))
        weights = self.dropout((q @ k.transpose(-1, -2) * 0.5).softmax(-1))
        return x + self.dropout(self.out((weights @ v).transpose(1, 2).flatten(2)))


class Stack(nn.Module):
    def __init__(self, dropout=0.0, call=lambda layer, x: layer(x), depth=2):
        super().__init__()
        self.layers = nn.ModuleList(Block(dropout) for _ in range(depth))
        self.call = call

    def forward(self, x):
        for layer in self.layers:
            x = self.call(layer, x)
        return x


def with_break(layer, x):
    return torch._dynamo.disable(lambda y: y + 1)(layer(x))
