"""Trains neuraloperator's FNO on pairs, and prints its test error beside the training mean's.

    fno_peer.py TRAIN TEST SAMPLES

It sees SAMPLES training samples in all. With none, only the mean's error is printed.
"""

import json
import sys
import time

import numpy as np
import torch
from torch import Tensor

BATCH = 16


def load(path: str) -> list[Tensor]:
    """The input and the output, with the channels first."""
    with np.load(path) as arrays:
        return [torch.tensor(arrays[name]).float().movedim(-1, 1) for name in ("input", "output")]


def relative_l2(estimate: Tensor, truth: Tensor) -> Tensor:
    return ((estimate - truth).flatten(1).norm(dim=1) / truth.flatten(1).norm(dim=1)).mean()


def fno_prediction(inputs: Tensor, outputs: Tensor, unseen: Tensor, samples: int) -> Tensor:
    from neuralop.models import FNO

    model = FNO((24, 24), inputs.shape[1], outputs.shape[1], hidden_channels=32)
    centre, scale, mean = inputs.mean(), inputs.std(), outputs.mean(0)
    deviation = (outputs - mean).std()

    def predict(x: Tensor) -> Tensor:
        return model((x - centre) / scale) * deviation + mean

    steps = max(samples // BATCH, 2)
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=1e-4)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, steps, pct_start=0.1)
    for _ in range(steps):
        batch = torch.randperm(len(inputs))[:BATCH]
        optimiser.zero_grad()
        torch.autograd.backward(relative_l2(predict(inputs[batch]), outputs[batch]))
        optimiser.step()
        schedule.step()
    with torch.no_grad():
        return torch.cat([predict(part) for part in unseen.split(BATCH)])


def main() -> None:
    torch.manual_seed(0)
    (inputs, outputs), (unseen, truth) = load(sys.argv[1]), load(sys.argv[2])
    report = {"mean": relative_l2(outputs.mean(0), truth).item()}
    if samples := int(sys.argv[3]):
        began = time.perf_counter()
        report["fno"] = relative_l2(fno_prediction(inputs, outputs, unseen, samples), truth).item()
        report["seconds"] = time.perf_counter() - began
    print(json.dumps(report))


if __name__ == "__main__":
    main()
