"""The training loop: Adam on a fixed schedule, which keeps the best weights and backs off."""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from lista._core import storage
from lista._core.chunks import chunks
from lista._core.errors import ConvergenceWarning
from lista._core.progress import progress_bar
from lista._core.sampling import draw_indices, send, staged
from lista.encoders.definition import STATE_KEY
from lista.encoders.inference import rough_gradients
from lista.encoders.trainable import Trainable
from lista.kernels.graphs import Replayed
from lista.training import distributed
from lista.training.checkpoints import Checkpoints, State
from lista.training.examples import Examples, Loss, Minibatch, Stream, kept_on

VALIDATIONS = 25
DIVERGED = 3.0  # times the best validation loss, and over the first: a tiny loss swings widely
BACK_OFF, SMALLEST_RATE = 0.3, 1e-3
TINY = 1e-30
PLANNED = 64  # steps whose rates and rows go to a card in one copy

# Called with the step, the model, the training and validation examples and the loss.
Monitor = Callable[[int, Trainable, Examples, Examples, Loss], None]
# One for each validation. The training loss is the mean over the steps since the one before,
# and at step 0 that of one minibatch.
Entry = dict[str, float]
ENTRY = ("step", "training_loss", "validation_loss", "lr_factor")


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch_size: int
    seed: int
    lr_factor: float = 1.0  # on the model's `step_sizes`
    floor: float = TINY  # a minibatch with a loss under this counts for less than the others

    def rate(self, step: int) -> float:
        """A short warm-up, then a straight line to zero."""
        return self.lr_factor * min(step / min(50, self.steps / 4), 1 - (step - 1) / self.steps)


@dataclass(frozen=True)
class Hooks:
    title: str | None = None  # of the progress bar, before the architecture's name; None for no bar
    monitor: Monitor | None = None
    checkpoints: Checkpoints = field(default_factory=Checkpoints)
    ranks: distributed.Ranks = field(default_factory=distributed.Ranks)
    callback: Callable[[Entry], bool] | None = None  # after each validation; True ends training


@contextmanager
def training_context(device: torch.device) -> Iterator[None]:
    """Gradients in full precision, whatever mode the caller is in."""
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast(device.type, enabled=False),
    ):
        yield


@torch.no_grad()
def mean_loss(encoder: Trainable, examples: Examples, loss: Loss) -> float:
    device, total = next(encoder.parameters()).device, 0.0
    for rows in chunks(len(examples.rows), 1, 2048):
        _, losses = examples.batch(rows, device).judge(encoder, loss)
        total += float(losses.sum(dtype=torch.float64))
    return total / len(examples.rows) if math.isfinite(total) else math.inf


def weights_of(model: Trainable) -> State:
    state = model.state_dict(keep_vars=True)
    state.pop(STATE_KEY, None)
    return state


@torch.no_grad()
def set_weights(model: Trainable, weights: State) -> None:
    own = weights_of(model)
    for name, value in weights.items():
        own[name].copy_(value)


class _Progress:
    """All that a resumed run needs."""

    def __init__(self, encoder: Trainable, training_loss: float, loss: float) -> None:
        self.encoder, self.step, self.rate, self.lowest = encoder, 0, 1.0, loss
        self.optimizer = encoder.optimizer(encoder.parameter_groups())
        self.best, self.first = self._weights(), loss
        self.history = [dict(zip(ENTRY, (0, training_loss, loss, 0.0), strict=True))]
        device = next(encoder.parameters()).device
        self.losses = torch.zeros((), device=device)  # their sum since the last validation

    def _weights(self) -> State:
        return {name: value.detach().clone() for name, value in weights_of(self.encoder).items()}

    def moments(self) -> list[Tensor]:
        return [part for state in self.optimizer.state.values() for part in state.values()]

    def changing(self) -> list[Tensor]:
        """The tensors that a step may change."""
        return [*self.encoder.parameters(), *self.encoder.buffers(), *self.moments(), self.losses]

    def review(self, loss: float, schedule: Schedule) -> None:
        mean = float(self.losses) / (self.step - self.history[-1]["step"])
        values = self.step, mean, loss, self.rate * schedule.rate(self.step)
        self.history.append(dict(zip(ENTRY, values, strict=True)))
        self.losses.zero_()
        if loss < self.lowest:
            self.lowest, self.best = loss, self._weights()
        elif not loss <= max(self.lowest + (DIVERGED - 1) * abs(self.lowest), self.first):
            set_weights(self.encoder, self.best)
            for moment in self.moments():  # in place, where a graph will look for them
                moment.zero_()
            self.rate *= BACK_OFF

    def state(self) -> State:
        numbers = torch.tensor([self.step, self.rate, self.lowest], dtype=torch.float64)
        state = storage.prefixed("now", self._weights()) | storage.prefixed("best", self.best)
        for index, moments in self.optimizer.state_dict()["state"].items():
            state |= storage.prefixed(f"adam.{index}", moments)
        history = numbers.new_tensor([[*entry.values()] for entry in self.history])
        return state | {"numbers": numbers, "history": history, "losses": self.losses.clone()}

    def resume(self, state: State) -> None:
        step, self.rate, self.lowest = state["numbers"].tolist()
        self.step, self.best = int(step), storage.section("best", state)
        set_weights(self.encoder, storage.section("now", state))
        if "history" in state:
            rows = state["history"].tolist()
            self.history = [dict(zip(ENTRY, (int(at), *rest), strict=True)) for at, *rest in rows]
            self.losses.copy_(state["losses"])
        groups = self.optimizer.state_dict()["param_groups"]
        moments = {index: storage.section(f"adam.{index}", state) for index in range(len(groups))}
        moments = {index: saved for index, saved in moments.items() if saved}
        self.optimizer.load_state_dict({"state": moments, "param_groups": groups})


class _Stepper:
    """Takes the step that `progress` has reached, without waiting for the device."""

    def __init__(
        self,
        progress: _Progress,
        training: Examples | Stream,
        loss: Loss,
        schedule: Schedule,
        ranks: distributed.Ranks,
    ) -> None:
        self.progress, self.training, self.loss = progress, training, loss
        self.schedule, self.ranks, self.model = schedule, ranks, ranks.replicate(progress.encoder)
        self.device, self.replayed = next(self.model.parameters()).device, None
        self.held: Minibatch | None = None  # where a graph finds a stream's minibatch
        at_hand = isinstance(training, Stream) or training.is_on(self.device)
        capturable = "capturable" in progress.optimizer.defaults and schedule.steps > 0
        if self.device.type == "cuda" and ranks.size == 1 and at_hand and capturable:
            # A graph finds each step's rates and rows in the next line of a plan.
            shape = PLANNED, len(self._line(1))
            self.plan = torch.empty(shape, dtype=torch.float64, device=self.device)
            self.place = self.plan.new_zeros(1, dtype=torch.long)
            self.planned, self.planned_rate = range(0), progress.rate
            self.replayed = Replayed(
                self._follow_plan, lambda: [self.place, *progress.changing()], self.device
            )

    def __call__(self) -> None:
        step, rate = self.progress.step, self.progress.rate
        if self.replayed is None:
            return self._descend(self._batch(step), send(self._rates(step), self.device))
        if isinstance(self.training, Stream) and not self._hold(batch := self._batch(step)):
            self.planned = range(0)
            return self._descend(batch, send(self._rates(step), self.device))
        if step not in self.planned or rate != self.planned_rate:
            self.planned, self.planned_rate = range(step, step + PLANNED), rate
            plan = torch.stack([self._line(ahead) for ahead in self.planned])
            self.plan.copy_(staged(plan, self.device), non_blocking=True)
            self.place.zero_()
        self.replayed()

    def close(self) -> None:
        """The graph refers back to this, so its memory would wait for the garbage collector."""
        self.replayed = None

    def _batch(self, step: int) -> Minibatch:
        if isinstance(self.training, Examples):
            return self.training.at(self._rows(step), self.device)
        return self.training.draw(step).map(lambda part: send(self.ranks.share(part), self.device))

    def _hold(self, batch: Minibatch) -> bool:
        """Put the minibatch where the graph reads, if it has the shapes of the first."""
        self.held = self.held or batch.map(torch.empty_like)
        pairs = list(zip(self.held.tensors(), batch.tensors(), strict=True))
        if fits := all(place.shape == part.shape for place, part in pairs):
            for place, part in pairs:
                place.copy_(part)
        return fits

    def _rows(self, step: int) -> np.ndarray:
        if isinstance(self.training, Stream):
            return np.arange(0)
        rows, schedule = self.training.rows, self.schedule
        return rows[
            self.ranks.share(draw_indices(len(rows), schedule.batch_size, schedule.seed, step))
        ]

    def _rates(self, step: int) -> Tensor:
        sizes = (group["size"] for group in self.progress.optimizer.param_groups)
        rates = [size * self.progress.rate * self.schedule.rate(step) for size in sizes]
        return torch.tensor(rates, dtype=torch.float64, device="cpu")

    def _line(self, step: int) -> Tensor:
        return torch.cat([self._rates(step), torch.from_numpy(self._rows(step))])

    def _follow_plan(self) -> None:
        line, count = self.plan[self.place][0], len(self.progress.optimizer.param_groups)
        batch = self.held
        if isinstance(self.training, Examples):
            batch = self.training.at(line[count:].long(), self.device)
        assert batch is not None
        self._descend(batch, line[:count])
        self.place += 1

    def _descend(self, batch: Minibatch, rates: Tensor) -> None:
        optimizer = self.progress.optimizer
        optimizer.zero_grad()
        with rough_gradients():
            losses = batch.judge(self.model, self.loss)[1]
        # The gradient of the logarithm, which keeps its size as the loss falls and when an outlier
        # comes, in a form that also suits a loss with negative values.
        size = losses.detach().abs().mean() + self.schedule.floor
        ((mean := losses.mean()) / size).backward()
        self.progress.losses += mean.detach()
        # A graph would freeze a number. Adam warns of `capturable` outside a capture.
        each = rates.float().unbind() if rates.is_cuda else rates.tolist()
        capturing = rates.is_cuda and torch.cuda.is_current_stream_capturing()
        for group, rate in zip(optimizer.param_groups, each, strict=True):
            group.update(lr=rate, capturable=capturing)
        optimizer.step()


def fit(
    encoder: Trainable,
    training: Examples | Stream,
    validation: Examples,
    loss: Loss,
    schedule: Schedule,
    hooks: Hooks,
) -> None:
    """Leave `encoder` in eval mode with the weights, first ones included, that validate best.

    Its `history` then has an entry for each validation.
    """
    device, ranks = next(encoder.parameters()).device, hooks.ranks
    if isinstance(training, Stream):
        sample, validation = kept_on(device, training.sample, validation)
    else:
        sample, validation = kept_on(device, training, validation)
        training = sample
    first = sample._replace(rows=sample.rows[: schedule.batch_size]), validation
    progress = _Progress(encoder, *ranks.agree([mean_loss(encoder, part, loss) for part in first]))
    saved = hooks.checkpoints.load() or {}
    # An earlier release may have saved another form of the network; then training starts again.
    if resumed := storage.section("now", saved).keys() == weights_of(encoder).keys():
        progress.resume(saved)
    encoder.train().history = progress.history
    take_step = _Stepper(progress, training, loss, schedule, ranks)
    interval = max(10, schedule.steps // VALIDATIONS)

    def report() -> bool:
        """Whether to stop."""
        if hooks.monitor:
            hooks.monitor(progress.step, encoder, sample, validation, loss)
        stop = hooks.callback is not None and hooks.callback(dict(progress.history[-1]))
        encoder.train()  # whatever the callback did
        return stop

    title = f"{hooks.title} {encoder.arch}"
    shown = progress_bar(bool(hooks.title), title, schedule.steps, "step", progress.step)
    with hooks.checkpoints.running(), closing(take_step), shown as bar:
        stop = not resumed and report()
        while not stop and progress.step < schedule.steps and progress.rate >= SMALLEST_RATE:
            step = progress.step = progress.step + 1
            take_step()
            if step % interval == 0 or step == schedule.steps:
                progress.review(ranks.agree(mean_loss(encoder, validation, loss)), schedule)
                stop = report()
            bar.update()
            if hooks.checkpoints.due() or step == schedule.steps:
                hooks.checkpoints.save(progress.state())

    if progress.rate < SMALLEST_RATE and abs(progress.lowest) > 1e-10:  # or else it is rounding
        message = (
            f"training kept diverging and stopped at step {progress.step}, with its best weights"
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    encoder.zero_grad()
    set_weights(encoder, progress.best)
    encoder.eval()
