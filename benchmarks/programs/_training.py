"""What the node classifiers share: full-batch training of several forms of one model, from the same weights."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import Module, functional

from pygraphnlp.cli.info import hardware_name

from ..case import Call, assert_agree
from ..measure import interleaved_times, peak_bytes


@dataclass(frozen=True)
class Task:
    labels: Tensor  # [labelled nodes], which come first
    is_training: Tensor  # [labelled nodes]; the others are held out
    make_optimizer: Callable[..., torch.optim.Optimizer]

    def epoch(self, model: Module) -> Call:
        """A training step and then an evaluation, as the usual scripts run them. It returns the held-out accuracy."""
        optimizer, count = self.make_optimizer(model.parameters()), len(self.labels)

        def run() -> float:
            optimizer.zero_grad()
            scores = model.train()()[:count]
            functional.cross_entropy(scores[self.is_training], self.labels[self.is_training]).backward()
            optimizer.step()
            with torch.no_grad():
                is_right = model.eval()()[:count].argmax(-1) == self.labels
            return is_right[~self.is_training].float().mean().item()

        return run


def compare(models: dict[str, Module], task: Task, device: str, budget: float, epochs: int) -> None:
    """Prints each model's time and memory for an epoch. Each holds its own inputs, and the first is ours."""
    with torch.no_grad():
        expected, *others = (model.to(device).eval()() for model in models.values())
    for scores in others:
        assert_agree(expected, scores)
    calls = {name: task.epoch(model) for name, model in models.items()}
    print(hardware_name(device))
    if epochs:
        print(f"After {epochs} epochs, our held-out accuracy is {[calls['ours']() for _ in range(epochs)][-1]:.1%}.")
    seconds = interleaved_times(calls, device, budget)
    for name, call in calls.items():
        peak = peak_bytes(call, device)
        memory = "" if peak is None else f"{peak / 2**20:8.0f} MB"
        print(f"{name:<36}{1000 * seconds[name]:9.1f} ms an epoch{seconds[name] / seconds['ours']:7.1f}×{memory}")
