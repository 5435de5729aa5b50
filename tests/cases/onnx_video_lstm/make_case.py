"""Writes this case. It needs PyTorch."""

import json
from pathlib import Path

import numpy as np
import torch
from torch import nn


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.frames = nn.Conv3d(3, 8, (1, 3, 3), (1, 2, 2), (0, 1, 1))
        self.lstm = nn.LSTM(8, 12, num_layers=2, batch_first=True, bidirectional=True)
        self.gru = nn.GRU(24, 16, batch_first=True)
        self.head = nn.Linear(16, 5)

    def forward(self, video: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        features = self.frames(video).relu().amax((3, 4)).transpose(1, 2)
        steps, _ = self.lstm(features)
        _, last = self.gru(steps)
        return steps, self.head(last[0])


def main() -> None:
    folder = Path(__file__).parent
    torch.manual_seed(0)
    network = Network().eval().requires_grad_(False)
    for weights in network.parameters():
        weights *= 2
    videos = {"": torch.randn(2, 3, 9, 6, 8), "_2": torch.randn(1, 3, 14, 6, 8)}
    torch.onnx.export(
        network,
        (videos["_2"],),
        folder / "model.onnx",
        input_names=["video"],
        output_names=["steps", "logits"],
        dynamic_axes={"video": {0: "batch", 2: "frames"}},
        opset_version=17,
        dynamo=False,
    )
    for suffix, video in videos.items():
        steps, logits = network(video)
        np.savez(folder / f"inputs{suffix}.npz", video=video.numpy())
        np.savez(folder / f"expected{suffix}.npz", steps=steps.numpy(), logits=logits.numpy())
    case = {
        "about": "Frames through two bidirectional LSTMs and a GRU, for any batch and length.",
        "model": "model.onnx",
        "made_with": f"torch {torch.__version__.partition('+')[0]}, opset 17",
        "args": [],
    }
    (folder / "case.json").write_text(json.dumps(case, indent=2) + "\n")


if __name__ == "__main__":
    main()
