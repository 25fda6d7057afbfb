"""A reference pack: what is learned about the incumbents once, for any number of targets."""

from data_schemas.base import WITH_DOUBTS, Record, Stored
from data_schemas.board import Leaderboard, StyleFeature
from data_schemas.doubts import Control
from data_schemas.judges import Reliability
from data_schemas.keys import Identity
from data_schemas.placement import CalibrationReport, PackSettings
from data_schemas.spend import Purpose, Usage
from data_schemas.training import FeatureSettings


class Opponents(Record):
    """Fixed scores, and the worth of style in points, to read a target's votes against."""

    scores: dict[str, float]
    style_worth: dict[StyleFeature, float] = {}  # for each unit of gap in the target's favour
    style_base: float = 0.0


class Survey(Record):
    """The incumbents' judge scores, from the judge's own votes alone."""

    opponents: Opponents
    reward_scale: float | None  # logits for a unit of reward; None if votes need no scaling
    typical_dispersion: float  # of one of this judge's votes
    # Each one's score as a target, its variance, and its covariance with its human score.
    readings: dict[str, tuple[float, float, float]]
    reliability: Reliability | None  # None where people did not vote on the judged battles
    known: list[str]  # those that their judge had been trained on
    warnings: list[str]
    controls: list[Control] | None = None  # None in format 1
    spared: float = 0.0  # the share of the readings' variances that more calls would have removed


class PackedJudge(Record):
    name: str
    identity: Identity
    models: list[str]  # that it was trained on
    features: FeatureSettings | None = None  # of the light model, whose weights are in the pack
    feature_versions: dict[str, str] = {}


class OtherJudge(Record):
    judge: PackedJudge
    survey: Survey | None


class PackManifest(Stored):
    format_version: int = WITH_DOUBTS
    autoeval_version: str
    votes: list[str]
    settings: PackSettings
    judge: PackedJudge
    battles: int
    prompts: int
    board: Leaderboard
    published_category: str | None  # of the board's domain
    survey: Survey | None
    calibration: CalibrationReport
    families: dict[str, str] = {}  # as the user gave them, for targets too
    other_judges: list[OtherJudge] = []
    signals: dict[str, dict[str, float]] = {}  # the files' columns, by model, for targets too
    usage: dict[Purpose, Usage]
    warnings: list[str]


class Checksums(Stored):
    files: dict[str, str]
