"""`inspect`: why a judge prefers one answer to another."""

from pathlib import Path
from typing import Any

import numpy as np

from autoeval.errors import InputError
from autoeval.judges.generative.votes import VerdictRewards
from autoeval.lens import Lens
from autoeval.runtime.files import replacing_together, write_bytes, write_record
from autoeval.runtime.progress import note
from data_schemas.judges import JudgeSettings
from data_schemas.lens import Inspection
from pipelines.reports.pictures import inspection_picture
from pipelines.run.run_folder import DEFAULT_FOLDER


def inspect(
    judge: Any,
    prompt: str,
    chosen: str,
    rejected: str,
    *,
    settings: JudgeSettings | None = None,
    check: bool = False,
    out: str | Path = DEFAULT_FOLDER,
) -> Inspection:
    """Takes every reading of one pair, and saves them in `out` with a picture.

    With `check`, the instruments are first tried on a planted rule.
    """
    if chosen == rejected:
        raise InputError("The two answers are the same, so there is no gap to explain. Change one.")
    lens, answers = Lens(judge, settings), {"chosen": chosen, "rejected": rejected}
    planted, warnings = lens.check() if check else None, []
    if isinstance(lens.judge, VerdictRewards):
        trials = [(prompt, answer) for answer in answers.values()]
        confidence = lens.judge.generative.validate_judgment_position(trials)
        if confidence.validated:
            note(confidence.note)
        else:
            warnings.append(confidence.note)
    warnings += [
        f"The judge cannot read the whole of the prompt and the {side} answer, so the readings "
        "are of shortened texts."
        for side, answer in answers.items()
        if lens.cuts(prompt, answer)
    ]
    if not check:
        warnings.append(
            "These readings are exploratory. Add --check to test the instruments first."
        )
    readings = {
        f"{measure.__name__} {side}": measure(prompt, answer)
        for measure in (lens.tokens, lens.layers, lens.attribution)
        for side, answer in answers.items()
    }
    readings |= {
        measure.__name__: measure(prompt, chosen, rejected)
        for measure in (lens.depth, lens.patching)
    }

    # Around the block that matters most: the reward's slope, and how it bends along that slope.
    site = readings["patching"].labels[int(np.abs(readings["patching"].values).argmax())]
    slope = readings[f"gradient {site}"] = lens.gradient(prompt, chosen, site)
    direction = np.divide(slope.values, max(float(np.linalg.norm(slope.values)), 1e-30))
    (readings[f"hvp {site}"],) = lens.hvp(prompt, chosen, site, [direction])

    result = Inspection(
        judge=lens.judge.identity,
        rewards={side: readings[f"tokens {side}"].values[-1] for side in answers},
        readings=readings,
        check=planted,
        warnings=warnings,
    )
    with replacing_together(Path(out), last="inspection.json") as draft:
        write_bytes(inspection_picture(result), draft / "inspection.png")
        write_record(result, draft / "inspection.json")
    return result
