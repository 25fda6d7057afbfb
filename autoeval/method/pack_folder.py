"""A reference pack as a folder: small, versioned and checksummed."""

from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from autoeval.boards.clusters import clusters_by_text
from autoeval.boards.families import Families
from autoeval.boards.signal_files import SignalFiles
from autoeval.data.arena_kinds import holds
from autoeval.data.conversations import from_series, to_series
from autoeval.data.images import as_data_url, from_base64, image_bytes, image_part, with_images
from autoeval.data.readers.hub import download, is_hub_address
from autoeval.errors import InputError
from autoeval.judges.base import Judge, TrainingData
from autoeval.judges.light.features import Featurizer
from autoeval.judges.light.scorer import WEIGHTS_FILE, LightHead, LightScorer
from autoeval.judges.reward import RewardJudge
from autoeval.judges.scorer import Scores
from autoeval.method.calibrate import Evidence, SurveyedJudge
from autoeval.method.pack import Pack
from autoeval.method.peers import Peers
from autoeval.runtime.files import read_record, read_table, write_bytes, write_record, write_table
from autoeval.runtime.hashing import digest_files
from autoeval.runtime.store import Store
from data_schemas.messages import Part
from data_schemas.pack import Checksums, PackedJudge, PackManifest
from data_schemas.placement import PackSettings

MANIFEST_FILE = "pack.json"
_CHECKSUMS_FILE = "checksums.json"
_BATTLES_FILE = "battles.parquet"
_VOTES_FILE = "votes.parquet"
_PROMPTS_FILE = "prompts.parquet"
_PEERS_FILE = "peers.parquet"
_FILES = (MANIFEST_FILE, _BATTLES_FILE, _VOTES_FILE, _PROMPTS_FILE, _PEERS_FILE, WEIGHTS_FILE)
_OTHER_WEIGHTS = f"judge-*.{WEIGHTS_FILE}"
_MOST_PROMPTS = 50_000  # whose keys are kept: about a megabyte


def describe_judge(judge: Judge) -> PackedJudge:
    light = _light_scorer(judge)
    return PackedJudge(
        name=judge.name,
        identity=judge.identity,
        models=sorted(judge.training_data.models),
        features=light.featurizer.settings if light else None,
        feature_versions=light.featurizer.versions if light else {},
    )


def check_vacant(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not an empty folder. Choose another, or delete this one.")


def save_pack(pack: Pack, manifest: PackManifest, folder: Path) -> None:
    """The folder appears whole or not at all."""
    # Prompts' hashes would be most of a large arena's size, and are seldom needed.
    by_text = clusters_by_text(pack.votes, manifest.settings.rating)
    kept = f"^(model_.|outcome|p_a|style_.|prompt_id{'|prompt_key|prompt_label' * by_text})$"
    votes = pack.votes.group_by(pl.col(kept)).agg(pl.col("count").sum()).sort(pl.all())
    provenance = manifest.model_dump_json(include={"autoeval_version", "votes", "judge"})
    folder.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder.parent, prefix=f".{folder.name}.") as scratch:
        draft = Path(scratch) / "pack"
        write_record(manifest, draft / MANIFEST_FILE)
        write_table(_changing_images(pack.battles, _packed), draft / _BATTLES_FILE, provenance)
        write_table(votes, draft / _VOTES_FILE, provenance)
        if len(pack.prompts) <= _MOST_PROMPTS:
            write_table(pack.prompts.sort().to_frame(), draft / _PROMPTS_FILE, provenance)
        if peers := pack.evidence.peers:
            write_table(peers.answers, draft / _PEERS_FILE, provenance)
        for at, judge in enumerate(pack.judges):
            if light := _light_scorer(judge):
                write_bytes(light.head.to_bytes(), draft / _weights_file(at))
        write_record(Checksums(files=_checksums(draft)), draft / _CHECKSUMS_FILE)
        check_vacant(folder)
        if folder.exists():
            folder.rmdir()  # Windows replaces no folder, not even an empty one
        draft.replace(folder)


def find_pack(source: str | Path) -> Path | None:
    """The local folder of a pack, fetched if it is on the hub; None for any other source."""
    if not is_hub_address(str(source)):
        folder = Path(source).expanduser()
        marked = any((folder / name).is_file() for name in (MANIFEST_FILE, _CHECKSUMS_FILE))
        return folder if marked else None
    if "*" in str(source):
        return None
    try:
        download(f"{str(source).rstrip('/')}/{MANIFEST_FILE}", [".json"])
    except InputError:
        return None
    snapshot, names, _ = download(str(source), [".json", ".parquet", ".safetensors"])
    return snapshot / min((Path(name).parent for name in names), key=lambda path: len(path.parts))


def read_manifest(folder: Path) -> PackManifest:
    """The manifest, once every file is found to be as it was saved."""
    recorded, found = read_record(Checksums, folder / _CHECKSUMS_FILE).files, _checksums(folder)
    manifest = read_record(PackManifest, folder / MANIFEST_FILE)
    for name in sorted({*recorded, *found}):
        if recorded.get(name) != found.get(name):
            raise InputError(
                f"{folder / name} is missing, damaged or changed: it does not match the pack's "
                "checksum. Copy the pack again, or make it again."
            )
    return manifest


def embedded_judge(folder: Path, packed: PackedJudge, at: int) -> Judge:
    assert packed.features
    head = LightHead.from_bytes((folder / _weights_file(at)).read_bytes())
    scorer = LightScorer(head, Featurizer(packed.features, packed.feature_versions))
    training_data = TrainingData(frozenset(packed.models))
    return RewardJudge(packed.name, scorer, packed.identity, training_data)


def load_pack(
    folder: Path,
    manifest: PackManifest,
    judges: Sequence[Judge],
    settings: PackSettings,
    families: Families,
    files: SignalFiles,
) -> Pack:
    votes, battles = (read_table(folder / name) for name in (_VOTES_FILE, _BATTLES_FILE))
    known = read_table(path) if (path := folder / _PROMPTS_FILE).is_file() else battles
    battles = _changing_images(battles, _unpacked)
    surveys = [manifest.survey, *(other.survey for other in manifest.other_judges)]
    first, *others = map(SurveyedJudge, judges, surveys)
    peers = Peers(read_table(path)) if (path := folder / _PEERS_FILE).is_file() else None
    resemblance = settings.resemblance and manifest.settings.resemblance
    evidence = Evidence(others, peers, files, resemblance)
    scores = {row.model: row.score for row in manifest.board.models}
    published = scores if manifest.settings.board else None
    return Pack(
        votes, battles, *first, settings, families, known["prompt_key"], evidence, published
    )


def reward_columns(at: int) -> tuple[str, str]:
    """Of the battles, for the opponents' rewards from the judge at that place, and their cuts."""
    suffix = f".{at + 1}" if at else ""
    return f"reward_b{suffix}", f"cut_b{suffix}"


def store_rewards(pack: Pack, store: Store) -> None:
    """Puts a loaded pack's rewards in the store, so that no opponent is paid for again."""
    for at, judge in enumerate(pack.judges):
        if isinstance(judge, RewardJudge):
            rewards, cuts = (pack.battles[name].to_numpy() for name in reward_columns(at))
            judge.remember(pack.battles["key_b"].to_list(), Scores(rewards, cuts), store)


def _weights_file(at: int) -> str:
    return _OTHER_WEIGHTS.replace("*", str(at + 1)) if at else WEIGHTS_FILE


def _changing_images(battles: pl.DataFrame, change: Callable[[Part], Part]) -> pl.DataFrame:
    if not holds(battles["conversation_b"], "image").any():
        return battles
    sides = from_series(battles["conversation_b"])
    return battles.with_columns(conversation_b=to_series([with_images(s, change) for s in sides]))


def _packed(image: Part) -> Part:
    return Part("image", as_data_url(image_bytes(image)))


def _unpacked(image: Part) -> Part:
    """Never as a path: a pack may come from anyone, and must not name the user's files."""
    return image_part(from_base64(image.value.partition(",")[2]))


def _light_scorer(judge: Judge) -> LightScorer | None:
    if isinstance(judge, RewardJudge) and isinstance(judge.scorer, LightScorer):
        return judge.scorer
    return None


def _checksums(folder: Path) -> dict[str, str]:
    paths = [*(folder / name for name in _FILES), *sorted(folder.glob(_OTHER_WEIGHTS))]
    return {path.name: digest_files([path]) for path in paths if path.is_file()}
