"""The training loop of every task, on accelerate."""

import dataclasses
import hashlib
import json
import math
import random
import shutil
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs, InitProcessGroupKwargs
from accelerate.utils import broadcast_object_list, set_seed
from safetensors import SafetensorError, safe_open
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from tqdm import tqdm

from . import model_folder
from .batching import by_length
from .devices import autocast, choose_device
from .encoders import pins_of
from .settings import TrainingSettings

CHECKPOINT = "checkpoint.safetensors"
REPLACEMENT = ".replacement"
"""The subfolder of a run that will overwrite a model, until the run ends."""
SECONDS_BETWEEN_CHECKPOINTS = 600

# All but cuDNN's, which torch prefers on some GPUs, and which now and then gives NaN gradients in bfloat16.
_ATTENTION_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]

Example = TypeVar("Example")


@dataclass
class Progress:
    """How far a run has come, and the epoch that its folder holds."""

    step: int = 0
    best_score: float = -math.inf
    best_epoch: int = 0
    finished: bool = False


def _plan_epoch(sizes: Sequence[int], settings: TrainingSettings, epoch: int) -> list[list[int]]:
    """Shuffled batches, each of examples of about one size, so that little is padding."""
    generator = random.Random(f"{settings.seed} {epoch}")
    order = generator.sample(range(len(sizes)), len(sizes))
    batch_size, pool = settings.batch_size, settings.batch_size * settings.batches_sorted_together
    for start in range(0, len(order), pool):
        order[start : start + pool] = sorted(order[start : start + pool], key=sizes.__getitem__)
    batches = [order[start : start + batch_size] for start in range(0, len(order), batch_size)]
    generator.shuffle(batches)
    return batches


def _make_optimizer(model: nn.Module, settings: TrainingSettings) -> torch.optim.Optimizer:
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            rate = settings.encoder_learning_rate if name.startswith("encoder.") else settings.learning_rate
            groups.setdefault((rate, settings.weight_decay * (parameter.dim() > 1)), []).append(parameter)
    return torch.optim.AdamW(
        [{"params": group, "peak": rate, "weight_decay": decay} for (rate, decay), group in groups.items()],
        fused=True,
    )


def _on_dev(score: float) -> str:
    """A run with no development set scores NaN."""
    return "" if math.isnan(score) else f", dev {score:.2f}"


def _encoder_digests(model: nn.Module) -> str:
    return json.dumps({name: [pin.weights, pin.tokenizer] for name, pin in pins_of(model).items()}, sort_keys=True)


class Trainer:
    """One run, which writes to `folder`. Make it before the model, as it seeds the model's first weights.

    Each step's batch, learning rate and random numbers follow from the seed and the step's number, so a resumed run
    ends where an unbroken one does.

    Args:
        folder: The model folder to write.
        settings: How to train.
        identity: Whatever else must stay the same for `resume`, such as the data, as JSON.
        resume: Continue from the folder's checkpoint, if it has one.
        overwrite: Replace the folder's model, which stays as it is until this run ends.
        device: By default, the GPU if there is one.
    """

    def __init__(
        self,
        folder: Path,
        settings: TrainingSettings,
        identity: Any,
        resume: bool = False,
        overwrite: bool = False,
        device: str | None = None,
    ) -> None:
        self.folder, self.settings = folder, settings
        chosen = dict(item for item in settings.model_dump().items() if item not in settings.IMPLIED.items())
        described = json.dumps([chosen, identity], sort_keys=True)
        self._identity = hashlib.sha256(described.encode()).hexdigest()
        model_folder.check_writable(folder)
        resumable = [place for place in (folder / REPLACEMENT, folder) if (place / CHECKPOINT).exists()]
        is_taken = bool(resumable) or (folder / model_folder.CONFIG).exists()
        self._resumes = resume and bool(resumable)
        if self._resumes:
            own = [place for place in resumable if self._read_metadata(place).get("identity") == self._identity]
            if not own:
                raise ValueError(
                    f"{resumable[0] / CHECKPOINT} comes from other settings or data: "
                    "resume with the command that began it"
                )
            self._workplace = own[0]
        elif is_taken and not overwrite:
            advice = "--resume to continue its run, " if resumable else ""
            raise FileExistsError(
                f"{folder} already holds a model: pass {advice}--overwrite to replace it, or another --output"
            )
        else:
            self._workplace = folder / REPLACEMENT if is_taken else folder
        self._checkpoint = self._workplace / CHECKPOINT
        folder.mkdir(parents=True, exist_ok=True)
        self.accelerator = Accelerator(
            cpu=choose_device(device).type == "cpu",
            mixed_precision="no",  # `precision` decides; a launcher's fp16 would scale gradients that nothing unscales
            kwargs_handlers=[
                DistributedDataParallelKwargs(find_unused_parameters=True),
                InitProcessGroupKwargs(timeout=timedelta(hours=12)),  # all wait while the first one evaluates
            ],
        )
        self.device = torch.device("cpu") if self.accelerator.device.type == "cpu" else self.accelerator.device
        self.accelerator.wait_for_everyone()
        set_seed(settings.seed)

    def autocast(self) -> torch.autocast:
        """The context in which the model runs in the settings' precision."""
        return autocast(self.device, self.settings.precision)

    def progress_bar(self, description: str, total: int, initial: int = 0) -> tqdm:
        """Shown on a terminal only, by the first process."""
        hidden = None if self.accelerator.is_main_process else True
        return tqdm(desc=description, total=total, initial=initial, leave=False, disable=hidden)

    def log(self, message: str) -> None:
        """Prints to standard error, from the first process only."""
        if self.accelerator.is_main_process:
            tqdm.write(message, sys.stderr)

    def pretrain(
        self,
        name: str,
        model: nn.Module,
        examples: Sequence[Example],
        size: Callable[[Example], int],
        **changes: Any,
    ) -> None:
        """Trains a part of the model. A resumed run repeats this.

        Args:
            name: For the log.
            model: Takes a list of examples, and returns their mean loss.
            examples: What to learn from.
            size: An example's length, for batching.
            **changes: To the settings.
        """
        run = _Run(self, model, examples, size, self.settings.changed(**changes))
        for epoch in range(1, run.settings.epochs + 1):
            self.log(f"{name}, epoch {epoch}: loss {run.finish_epoch(Progress((epoch - 1) * run.steps)):.4f}")
        model.eval()

    def fit(
        self,
        model: nn.Module,
        examples: Sequence[Example],
        size: Callable[[Example], int],
        evaluate: Callable[[], tuple[float, dict[str, Any]]],
        export: Callable[[], model_folder.SavedModel],
    ) -> Progress:
        """Trains the model, and writes its folder.

        Args:
            model: Takes a list of examples, and returns their mean loss. Parameters under `model.encoder` have their
                own learning rate.
            examples: What to learn from.
            size: An example's length, for batching.
            evaluate: After each epoch, gives a score, higher being better, and figures to record.
            export: Gives what the folder keeps, at the best score.

        Returns:
            Where the run ended.
        """
        run = _Run(self, model, examples, size, self.settings)
        progress = self._restore(run) if self._resumes else self._begin(run)
        replaces = self._workplace != self.folder
        try:
            self._finish(run, progress, evaluate, export)
        except BaseException as error:
            if replaces:
                error.add_note(f"{self.folder} still holds its earlier model")
            if isinstance(error, KeyboardInterrupt):
                error.add_note(f"--resume continues from the last checkpoint in {self.folder}")
            raise
        self.accelerator.wait_for_everyone()
        if replaces and self.accelerator.is_main_process:
            model_folder.move(self._workplace, self.folder)
            self._checkpoint.replace(self.folder / CHECKPOINT)
            shutil.rmtree(self._workplace)
        self.log(f"{self.folder} holds epoch {progress.best_epoch}{_on_dev(progress.best_score)}")
        self.accelerator.wait_for_everyone()
        self.accelerator.end_training()
        return progress

    def _begin(self, run: "_Run") -> Progress:
        if self._workplace != self.folder and self.accelerator.is_main_process:
            shutil.rmtree(self._workplace, ignore_errors=True)
            self._workplace.mkdir()
        # At once, so that the folder never holds a model of this run with no checkpoint to resume.
        self._save_checkpoint(run, progress := Progress())
        return progress

    def _finish(
        self,
        run: "_Run",
        progress: Progress,
        evaluate: Callable[[], tuple[float, dict[str, Any]]],
        export: Callable[[], model_folder.SavedModel],
    ) -> None:
        settings = self.settings
        processes = self.accelerator.num_processes
        place = f"{self.device.type}, in {processes} processes" if processes > 1 else self.device.type
        self.log(f"training on {len(run.examples):,} examples, on {place}")
        while not progress.finished:
            started = time.monotonic()
            loss = run.finish_epoch(progress, lambda: self._save_checkpoint(run, progress))
            epoch = progress.step // run.steps
            run.model.eval()
            score, figures = 0.0, dict[str, Any]()
            if self.accelerator.is_main_process:
                with torch.no_grad():
                    score, figures = evaluate()
            score = broadcast_object_list([score])[0]
            if score > progress.best_score or not settings.keep_best:
                progress.best_score, progress.best_epoch = score, epoch
                if self.accelerator.is_main_process:
                    scores, pins = {"epoch": epoch, **figures}, pins_of(run.model)
                    model_folder.save(self._workplace, dataclasses.replace(export(), scores=scores, encoders=pins))
            progress.finished = epoch == settings.epochs or epoch - progress.best_epoch >= settings.patience
            self._save_checkpoint(run, progress)
            seconds = time.monotonic() - started
            self.log(f"epoch {epoch}/{settings.epochs}: loss {loss:.3f}{_on_dev(score)}, {seconds:.0f} s")

    def _save_checkpoint(self, run: "_Run", progress: Progress) -> None:
        if not self.accelerator.is_main_process:
            return
        tensors = {f"model/{name}": value for name, value in model_folder.own_weights(run.model).items()}
        for index, state in run.optimizer.state_dict()["state"].items():
            tensors |= {f"{index}/{name}": value for name, value in state.items()}
        metadata = {"identity": self._identity, "progress": json.dumps(dataclasses.asdict(progress))}
        metadata["encoders"] = _encoder_digests(run.model)
        model_folder.write_tensors(self._checkpoint, tensors, metadata)

    @staticmethod
    def _read_metadata(folder: Path) -> dict[str, str]:
        try:
            with safe_open(folder / CHECKPOINT, "pt") as file:
                return file.metadata() or {}
        except SafetensorError as error:
            raise ValueError(f"{folder / CHECKPOINT} is damaged ({error}): start again with --overwrite") from None

    def _restore(self, run: "_Run") -> Progress:
        metadata = self._read_metadata(self._workplace)
        if metadata.get("encoders") not in (None, _encoder_digests(run.model)):
            raise ValueError(
                f"the encoder has changed since {self._checkpoint} was written: restore it, or pass --overwrite"
            )
        groups: dict[str, dict[str, torch.Tensor]] = {}
        with safe_open(self._checkpoint, "pt") as file:
            for key in file.keys():  # noqa: SIM118 (not a mapping)
                group, _, name = key.partition("/")
                groups.setdefault(group, {})[name] = file.get_tensor(key).clone()
        model_folder.load_own_weights(run.model, groups.pop("model"), self._checkpoint)
        state = {int(index): tensors for index, tensors in groups.items()}
        run.optimizer.load_state_dict({**run.optimizer.state_dict(), "state": state})
        progress = Progress(**json.loads(metadata["progress"]))
        self.log(f"resuming after step {progress.step}")
        return progress


class _Run:
    """A model with its optimiser. Processes share each batch, so its size does not grow with them."""

    def __init__(
        self,
        trainer: Trainer,
        model: nn.Module,
        examples: Sequence[Example],
        size: Callable[[Example], int],
        settings: TrainingSettings,
    ) -> None:
        if not examples:
            raise ValueError("there is nothing to train on")
        self.trainer, self.model, self.examples, self.settings = trainer, model, examples, settings
        self.sizes = [size(example) for example in examples]
        self.steps = math.ceil(len(examples) / settings.batch_size)
        self.wrapped = trainer.accelerator.prepare_model(model.to(trainer.device))
        self.optimizer = _make_optimizer(model, settings)

    def finish_epoch(self, progress: Progress, checkpoint: Callable[[], None] = lambda: None) -> float:
        """Takes the rest of the epoch that `progress` is in, and returns the mean loss."""
        epoch, done = divmod(progress.step, self.steps)
        batches = _plan_epoch(self.sizes, self.settings, epoch)[done:]
        self.wrapped.train()
        losses, saved = [], time.monotonic()
        with self.trainer.progress_bar(f"epoch {epoch + 1}", self.steps, done) as bar:
            for batch in batches:
                # Never after an epoch's last step, where a resumed run would skip the evaluation.
                if time.monotonic() - saved > SECONDS_BETWEEN_CHECKPOINTS:
                    checkpoint()
                    saved = time.monotonic()
                losses.append(self._step(batch, progress.step))
                progress.step += 1
                bar.set_postfix(loss=f"{losses[-1]:.3f}", refresh=False)
                bar.update()
        return sum(losses) / len(losses)

    def _step(self, batch: list[int], step: int) -> float:
        accelerator, settings = self.trainer.accelerator, self.settings
        rank, processes = accelerator.process_index, accelerator.num_processes
        torch.manual_seed(random.Random(f"{settings.seed} {step} {rank}").getrandbits(63))
        total = settings.epochs * self.steps
        warmup = max(1, round(settings.warmup * total))
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak"] * min((step + 1) / warmup, (total - step) / (total - warmup + 1))

        share = batch[rank::processes]
        # A process with no share must still take part in the backward pass.
        passes = self._passes(share or batch[:1])
        mean_loss = torch.zeros((), device=self.trainer.device)
        for part in passes:
            waiting = nullcontext() if part is passes[-1] else accelerator.no_sync(self.wrapped)
            with waiting, sdpa_kernel(_ATTENTION_KERNELS):
                with self.trainer.autocast():
                    loss = self.wrapped([self.examples[index] for index in part]) * (len(part) / max(len(share), 1))
                accelerator.backward(loss * (len(share) * processes / len(batch)))
            mean_loss += loss.detach()
        norm = accelerator.clip_grad_norm_(self.model.parameters(), settings.max_gradient_norm)
        if not norm.isfinite():
            raise ValueError(f"training diverged at step {step + 1}: try a lower learning rate")
        self.optimizer.step()
        self.optimizer.zero_grad()
        return mean_loss.item()

    def _passes(self, share: list[int]) -> list[list[int]]:
        if self.settings.pass_size is None:
            return [share]
        groups = by_length([self.sizes[index] for index in share], self.settings.pass_size)
        return [[share[index] for index in group] for group in groups]
