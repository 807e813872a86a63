"""Writes a factory, and saves its model in each of PyTorch's formats."""

import argparse
import importlib
import sys
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file

Path("networks.py").write_text("""
import torch
from torch import nn


class Net(nn.Module):
    def __init__(self, classes=5):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout())
        self.head = nn.Linear(8, classes)

    def forward(self, image):
        features = self.stem(image).mean((2, 3))
        return self.head(features), features


class Text(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(50, 8)

    def forward(self, ids, mask, scale=2.0):
        return {"pooled": (self.embedding(ids) * mask[..., None]).sum(1) * scale, "unused": None}


class Branching(nn.Module):
    def forward(self, x):
        return x * 2 if len(x) > 1 else x * 3


class Baking(nn.Module):
    def forward(self, x):
        return x.reshape(len(x), 2, 2)


def encoder():
    return nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), torch.rand(1, 5, 8)


def text():
    return Text(), {"mask": torch.ones(1, 7), "ids": torch.arange(7)[None]}
""")
sys.path.insert(0, ".")
sys.dont_write_bytecode = True
Net = importlib.import_module("networks").Net

torch.manual_seed(1)
net = Net(classes=7).eval()
image = torch.rand(4, 3, 16, 16)
np.savez("net.npz", image=image.numpy(), logits=net(image)[0].detach().numpy())

save_file(net.state_dict(), "net.safetensors")
wrapped = {f"module.{name}": tensor for name, tensor in net.state_dict().items()}
torch.save({"epoch": 3, "state_dict": wrapped}, "checkpoint.pt")
torch.save({"state_dict": net.state_dict(), "args": argparse.Namespace()}, "with_objects.pt")
torch.jit.trace(net, image).save("traced.pt")
axes = {0: torch.export.Dim("n", max=64), 2: 4 * torch.export.Dim("quarter", min=2, max=32)}
torch.export.save(torch.export.export(net, (image,), dynamic_shapes=(axes,)), "program.pt2")
