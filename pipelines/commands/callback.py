"""`compare` inside a transformers training run."""

import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from pydantic import JsonValue
from transformers import TrainerCallback

from autoeval.data.readers import Sources
from autoeval.errors import AutoEvalError, InputError
from autoeval.models.collect import forget_all
from autoeval.models.responder import Responses
from autoeval.runtime.progress import note
from autoeval.runtime.spend import Account, Meter
from autoeval.targets.opening import open_target
from autoeval.targets.target import Target
from data_schemas.comparison import CompareSettings, Comparisons
from data_schemas.messages import Conversation
from data_schemas.targets import Response, TargetSettings
from pipelines.commands.compare import open_baseline, save
from pipelines.reports.comparisons import has_gap, has_rate, headline
from pipelines.run.comparer import Comparer
from pipelines.run.driver import open_run

_PREFIX = "autoeval/"


class CompareCallback(TrainerCallback):
    """Compares the model in training with a baseline, and logs that through the trainer.

    Args:
        trainer: The one that this is added to.
        votes: A pack, or human votes.
        settings: Without a `baseline`, that is the model as training starts.
        against: "previous" makes each compared checkpoint the next one's baseline.
        every: Steps between comparisons. By default, one for each saved checkpoint.
        tokenizer: If not the trainer's `processing_class`.
        out: For the answers, and each step's reports. By default, autoeval in `output_dir`.
        **answering: `TargetSettings` of the model in training, such as `max_tokens`.

    Attributes:
        results: By step.
    """

    def __init__(
        self,
        trainer: Any,
        votes: Sources,
        settings: CompareSettings | None = None,
        *,
        against: Literal["baseline", "previous"] = "baseline",
        every: int | None = None,
        tokenizer: Any = None,
        out: str | Path | None = None,
        **answering: Any,
    ) -> None:
        settings = settings or CompareSettings()
        _check(trainer, settings, against, every, answering)
        self.results: dict[int, Comparisons] = {}
        self._trainer, self._against, self._every = trainer, against, every
        self._tokenizer, self._answering = tokenizer or trainer.processing_class, answering
        self._out = Path(out or Path(trainer.args.output_dir) / "autoeval")
        self._baseline: Target | None = None
        with _same_random_state():  # all that can be wrong shows before training starts
            self._checkpoint(0)
            self._given = open_baseline(settings) if settings.baseline else None
            self._comparer = Comparer(votes, settings)

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """The first comparison is before any step, so that a fault costs no training."""
        self.results, self._baseline = {}, self._given
        if state.global_step and self._against == "previous":  # a resumed run
            self._baseline = None
        elif state.global_step:
            self._baseline = self._given or _Earlier(self._checkpoint(0))
        self._compare(state, control)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        is_due = self._every and state.global_step % self._every == 0
        if is_due or state.global_step >= state.max_steps:
            self._compare_or_warn(state, control)

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """A run that stops early may have its best weights put back before it ends."""
        if control.should_training_stop:
            self._compare_or_warn(state, control)

    def on_evaluate(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._trainer.is_in_train:
            self.on_epoch_end(args, state, control)

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._every is None:
            self._compare_or_warn(state, control)

    def _compare_or_warn(self, state: Any, control: Any) -> None:
        """Training is not lost to a judge's server that is down."""
        try:
            self._compare(state, control)
        except AutoEvalError as error:
            note(f"Warning: step {state.global_step} was not compared. {error}")

    def _compare(self, state: Any, control: Any) -> None:
        if (step := state.global_step) in self.results or not state.is_world_process_zero:
            return
        meter = Meter(self._comparer.settings.spend)
        with _same_random_state(), open_run(self._out, meter, None, dry_run=False) as run:
            target = self._checkpoint(step)
            forget_all(target, run.store)  # an earlier training run had other weights at this step
            outcome = self._comparer.compare(self._baseline or target, [target], run)
            result = self.results[step] = save(outcome, self._out / target.name)
        mostly_answers = 2 * outcome.votes.filter(status="ok").height > outcome.votes.height
        if self._baseline is None or (self._against == "previous" and mostly_answers):
            self._baseline = _Earlier(target)
        note(headline(result.comparisons[0]))
        for warning in result.warnings if len(self.results) == 1 else ():
            if f"{target.name} (baseline)" not in warning:  # which is the target again
                note(f"Warning: {warning}")
        due = control.should_log  # which logging clears, although the loss is still to come
        self._trainer.log(dict(_metrics(result)))
        control.should_log = due

    def _checkpoint(self, step: int) -> Target:
        name, model = f"step-{step}", self._trainer.accelerator.unwrap_model(self._trainer.model)
        own = {"model": (model, self._tokenizer), "name": name, "revision": name}
        return open_target(TargetSettings(**self._answering, **own))


class _Earlier(Target):
    """A checkpoint whose weights have moved on, so that only its stored answers are left."""

    def __init__(self, then: Target) -> None:
        self.name, self.settings, self._identity = then.name, then.settings, then.identity

    @property
    def identity(self) -> dict[str, JsonValue]:
        return self._identity

    def generate(self, contexts: Mapping[str, Conversation], account: Account) -> Responses:
        lack = "not among its stored answers: resume with the same settings, or name a baseline"
        yield from ((key, Response(status="error", error=lack)) for key in contexts)


def _metrics(result: Comparisons) -> Iterator[tuple[str, float]]:
    """Numbers alone, which is all that most trackers take. An open bound is left out."""
    (one,) = result.comparisons
    values = {"gap": one.gap, "low": one.low, "high": one.high} if has_gap(one) else {}
    values |= {"win_rate": one.win_rate.value} if has_rate(one) else {}
    values |= {"better": one.verdict == "better", "worse": one.verdict == "worse"}
    values |= {"trusted": one.trusted} | {change.of: change.target for change in one.changes}
    return ((_PREFIX + name, float(value)) for name, value in values.items() if value is not None)


def _check(
    trainer: Any,
    settings: CompareSettings,
    against: str,
    every: int | None,
    answering: Mapping[str, Any],
) -> None:
    if against not in ("baseline", "previous"):
        raise InputError(f'against cannot be {against!r}. Give "baseline" or "previous".')
    if every is not None and every < 1:
        raise InputError(f"every cannot be {every}. Give a number of steps, from 1.")
    own = [name for name in ("targets", "fail_on", "workers") if getattr(settings, name)]
    if own := own or sorted(answering.keys() & {"model", "name", "revision"}):
        raise InputError(
            f"The callback takes no {own[0]}: it compares the model in training. Leave it out."
        )
    if trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled:
        raise InputError(
            "The callback generates in one process, which holds only a part of a sharded model. "
            "Under FSDP or DeepSpeed, run `autoeval compare` on the saved checkpoints."
        )


@contextmanager
def _same_random_state() -> Iterator[None]:
    """Loading a judge draws weights, and a user's function may draw anything."""
    python, numpy = random.getstate(), np.random.get_state()
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    devices = [torch.accelerator.current_device_index()] if accelerator else []
    try:
        with torch.random.fork_rng(
            devices, device_type=accelerator.type if accelerator else "cuda"
        ):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
