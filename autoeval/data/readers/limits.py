"""The limits on users' files, far above real use. Those on images are in `autoeval.data.images`."""

from autoeval.errors import InputError

MIB = 2**20
MOST_CELL = 32 * MIB
MOST_LINE = 4 * MOST_CELL
MOST_CHUNK = 2048 * MIB  # a typed file can store one long text once, and use it in every row
MOST_DEPTH = 200  # that of pydantic's JSON parser, which cannot be changed
MOST_MODELS = 5000  # a fit holds matrices with a row and a column for each
MOST_SIGNALS = 200  # columns of numbers, in all files together
FREELY_UNPACKED = 256 * MIB
FREELY_UNPACKED_JSON = 16 * MIB  # loaded whole, it can take forty times its size
MOST_RATIO = 200
MOST_SHEET_CELLS = 30_000_000
MOST_COUNT = 10**12

CELL_TOO_LARGE = f"A cell may hold up to {MOST_CELL // MIB} MiB. Shorten it, or remove the row."


def check_unpacked(name: object, packed: int, unpacked: int, free: int = FREELY_UNPACKED) -> None:
    if unpacked > max(free, MOST_RATIO * packed):
        raise InputError(
            f"{name} unpacks to more than {free // MIB} MiB and {MOST_RATIO} times its "
            "own size, which is over the limit. If it is what you expect, save it uncompressed."
        )
