"""Fine-tuning the upper layers of a BERT-style encoder, with a linear head on its vectors. It imports PyTorch."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tollspark.encoder.runtime import best_device, load_with_torch

# The encoder's rate is for a width of 384, and falls in proportion for wider models.
_RATE, _RATE_WIDTH, _HEAD_RATE, _WARM_UP = 1.2e-4, 384, 1e-3, 0.1
_BATCH_TOKENS, _MIN_BATCH_POSTS, _SCALING_BATCHES = 512, 8, 12
# A head needs some hundred steps to learn from nothing, so a shorter tuning starts from one that is fitted first.
_FEW_BATCHES = 300
# The lowest layers learn the least, and cost a third as much while frozen.
_FROZEN_SHARE = 1 / 3


class Tuner:
    """Some `passes` over labelled posts, a step at a time. On a CPU, resuming changes nothing in the result.

    `ids` are the n posts' tokens and `labels` (n,) their ranks. `offsets` (n, K) explain away each source's class mix,
    so that the head gives class-balanced log-odds. The head reads the mean token states of `layers`.
    """

    def __init__(
        self,
        folder: Path,
        layers: Sequence[int],
        ids: Sequence[Sequence[int]],
        labels: np.ndarray,
        offsets: np.ndarray,
        passes: int,
        seed: int,
    ) -> None:
        self.device, self.layers, self.ids = best_device(), layers, ids
        self.labels, self.offsets = torch.from_numpy(labels), torch.from_numpy(offsets).float()
        batches, generator = _batches(np.array([len(one) for one in ids])), np.random.default_rng(seed)
        self.batches = [batches[number] for _ in range(passes) for number in generator.permutation(len(batches))]
        self.n_done, self.mean_posts = 0, len(ids) / len(batches)
        # It stays in evaluation mode: so few passes hardly overfit, and dropout would cost time and repeatability.
        self.model = load_with_torch("AutoModel", folder, self.device, half_precision=False).requires_grad_(False)
        self.model.encoder.layer = self.model.encoder.layer[: max(layers)]
        self.model.encoder.layer[int(_FROZEN_SHARE * max(layers)) :].requires_grad_(True)
        if self.device == "cpu":
            for module in self.model.encoder.modules():
                if isinstance(module, torch.nn.Linear):
                    module.forward = functools.partial(_through_numpy, module)  # type: ignore[method-assign]

        first = batches if (is_short := len(batches) < _FEW_BATCHES) else self.batches[:_SCALING_BATCHES]
        with torch.no_grad():
            some = torch.cat([self._vectors(batch) for batch in first])
        self.mean, self.spread = some.mean(dim=0), some.std(dim=0, correction=0) + 1e-3
        self.tuned = {name: values for name, values in self.model.named_parameters() if values.requires_grad}
        self.head = torch.zeros(1 + some.shape[1], offsets.shape[1], device=self.device, requires_grad=True)
        if is_short:
            self._fit_head(some, np.concatenate(batches))
        self.rates = _RATE * min(1, _RATE_WIDTH / self.model.config.hidden_size), _HEAD_RATE
        self.optimiser = torch.optim.Adam([{"params": list(self.tuned.values())}, {"params": [self.head]}], fused=True)

    def step(self) -> None:
        """Learn from the next batch. The rates rise during the warm-up, and then fall to zero."""
        batch, progress = self.batches[self.n_done], (self.n_done + 0.5) / len(self.batches)
        for group, rate in zip(self.optimiser.param_groups, self.rates, strict=True):
            group["lr"] = rate * min(progress / _WARM_UP, (1 - progress) / (1 - _WARM_UP))
        self.optimiser.zero_grad()
        (self._loss(self._vectors(batch), batch) / self.mean_posts).backward()
        torch.nn.utils.clip_grad_norm_(self.tuned.values(), 5.0)
        self.optimiser.step()
        self.n_done += 1

    def state(self) -> dict[str, np.ndarray]:
        """Copy the weights and the optimiser's moments, which are all that `restore` needs."""
        return {name: values.detach().cpu().numpy().copy() for name, values in self._moving().items()}

    def restore(self, state: dict[str, np.ndarray]) -> None:
        """Go on from a `state` that a tuner of the same arguments gave."""
        self.step()  # The optimiser has no moments to overwrite before its first step.
        with torch.no_grad():
            for name, values in self._moving().items():
                values.copy_(torch.from_numpy(state[name]))
        self.n_done = int(state["head step"])

    def weights(self) -> dict[str, np.ndarray]:
        """The tuned tensors in 16 bits, and as `head` the intercepts and slopes (1 + d, K) on plain vectors."""
        with torch.no_grad():
            slopes = self.head[1:] / self.spread[:, None]
            head = torch.vstack([self.head[0] - self.mean @ slopes, slopes])
            found = {name: values.half() for name, values in self.tuned.items()} | {"head": head}
        return {name: values.cpu().numpy() for name, values in found.items()}

    def _loss(self, vectors: torch.Tensor, posts: np.ndarray) -> torch.Tensor:
        log_odds = self.head[0] + (vectors - self.mean) / self.spread @ self.head[1:]
        offsets, labels = self.offsets[posts].to(self.device), self.labels[posts].to(self.device)
        return torch.nn.functional.cross_entropy(log_odds + offsets, labels, reduction="sum")

    def _fit_head(self, vectors: torch.Tensor, posts: np.ndarray) -> None:
        solver = torch.optim.LBFGS([self.head], max_iter=60, line_search_fn="strong_wolfe")
        penalty = vectors.shape[1] * (len(posts) / 10_000) ** 0.5

        def objective() -> torch.Tensor:
            solver.zero_grad()
            (loss := (self._loss(vectors, posts) + penalty / 2 * self.head[1:].square().sum()) / len(posts)).backward()
            return loss

        solver.step(objective)

    def _moving(self) -> dict[str, torch.Tensor]:
        weights = self.tuned | {"head": self.head}
        state = self.optimiser.state
        return weights | {f"{name} {kind}": state[own][kind] for name, own in weights.items() for kind in state[own]}

    def _vectors(self, batch: np.ndarray) -> torch.Tensor:
        posts = [torch.tensor(self.ids[place], device=self.device) for place in batch]
        ids = torch.nn.utils.rnn.pad_sequence(posts, batch_first=True, padding_value=-1)
        mask = ids >= 0
        ids = ids.where(mask, self.model.config.pad_token_id or 0)
        states = self.model(input_ids=ids, attention_mask=mask.long(), output_hidden_states=True).hidden_states
        shares = (mask / mask.sum(dim=1, keepdim=True))[:, :, None]
        return torch.cat([(states[layer] * shares).sum(dim=1) for layer in self.layers], dim=1)


def _batches(lengths: np.ndarray) -> list[np.ndarray]:
    """Posts of about one length share a batch, so that little is padding."""
    batches: list[list[int]] = [[]]
    for place in np.argsort(lengths, kind="stable"):
        if len(batches[-1]) >= max(_MIN_BATCH_POSTS, _BATCH_TOKENS // lengths[place]):
            batches.append([])
        batches[-1].append(place)
    return list(map(np.array, batches))


def _through_numpy(layer: torch.nn.Linear, rows: torch.Tensor) -> torch.Tensor:
    return _Product.apply(rows.flatten(0, -2), layer.weight).unflatten(0, rows.shape[:-1]) + layer.bias


class _Product(torch.autograd.Function):
    """`rows @ weight.T` by numpy's BLAS, which on AMD processors is 1.4 times as fast as PyTorch's."""

    @staticmethod
    def forward(context: Any, rows: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        context.save_for_backward(rows, weight)
        return _times(rows, weight.T)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, torch.Tensor]:
        rows, weight = context.saved_tensors
        return _times(gradient, weight) if context.needs_input_grad[0] else None, _times(gradient.T, rows)


def _times(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(left.detach().numpy() @ right.detach().numpy())
