"""Tables whose columns have types: Parquet, Arrow, and polars' or pandas' own."""

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from autoeval.data.readers.chunk import Chunk, is_flat
from autoeval.data.readers.decoding import File
from autoeval.data.readers.limits import MIB, MOST_CHUNK, check_unpacked
from autoeval.data.readers.table import CHUNK_BYTES, CHUNK_ROWS, Table
from autoeval.errors import InputError, first_line
from data_schemas.reading import ReadSettings

_FRAME_MARKS = (0xFD2FB528, 0x184D2204)  # of zstd and LZ4


class PolarsTable(Table):
    bulk_rows = 1_000_000

    def __init__(
        self,
        name: str,
        folder: Path,
        kind: str,
        scan: Callable[[], pl.LazyFrame],
        settings: ReadSettings,
    ) -> None:
        self.name, self.kind = name, kind
        with self._explaining():
            self._scan = scan()
            self._schema = self._scan.collect_schema()
        super().__init__(name, folder, kind, self._schema.names(), settings)

    def is_flat(self, column: str) -> bool:
        return is_flat(self._schema[column])

    def unchecked_chunks(self, columns: Sequence[str], rows: int) -> Iterator[Chunk]:
        first_row = 1
        with self._explaining():
            for frame in self._frames(columns, rows):
                if sum(map(_text_size, frame)) > MOST_CHUNK:
                    raise InputError(
                        f"{self.name}: the {frame.height:,} rows from row {first_row:,} hold more "
                        f"text than the limit of {MOST_CHUNK // MIB:,} MiB. Shorten their cells."
                    )
                if frame.height:
                    yield Chunk(self.name, frame.to_dict(), first_row)
                    first_row += frame.height

    def _frames(self, columns: Sequence[str], rows: int) -> Iterator[pl.DataFrame]:
        scan = self._scan.select(pl.selectors.by_name(columns))
        return iter(scan.collect_batches(chunk_size=rows, maintain_order=True))

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
            raise self._damaged(error) from error

    def _damaged(self, error: BaseException) -> InputError:
        reason = first_line(error)
        return InputError(
            f"{self.name} is a damaged {self.kind} table ({reason}). Download or export it again."
        )


class ParquetTable(PolarsTable):
    def __init__(self, file: File, settings: ReadSettings) -> None:
        self._file = file

        def scan() -> pl.LazyFrame:
            return pl.scan_parquet(_source(file), glob=False, hive_partitioning=False)

        super().__init__(str(file.path), file.path.parent, "Parquet", scan, settings)
        self._row_bytes = self._checked_row_bytes()

    def _frames(self, columns: Sequence[str], rows: int) -> Iterator[pl.DataFrame]:
        if rows == CHUNK_ROWS:
            rows = min(rows, CHUNK_BYTES // self._row_bytes + 1)
        if rows > CHUNK_ROWS:
            return super()._frames(columns, rows)
        return _evenly(self._by_pages(columns, rows), rows)

    def _by_pages(self, columns: Sequence[str], rows: int) -> Iterator[pl.DataFrame]:
        """For text, as polars decodes a whole row group, which may be all of a file."""
        import pyarrow
        from pyarrow.parquet import ParquetFile

        schema, file = pl.Schema({name: self._schema[name] for name in columns}), self._file
        with io.BytesIO(file.read()) if file.is_gzip else file.path.open("rb") as content:
            try:
                pages = ParquetFile(
                    content, buffer_size=MIB, pre_buffer=False, arrow_extensions_enabled=False
                )
                for batch in pages.iter_batches(rows, columns=list(columns), use_threads=False):
                    batch.validate(full=True)  # polars takes it on trust that the text is UTF-8
                    yield pl.DataFrame(batch).select(pl.selectors.by_name(columns)).cast(schema)
            except pyarrow.ArrowException as error:
                raise self._damaged(error) from error

    def _checked_row_bytes(self) -> int:
        import pyarrow
        from pyarrow.parquet import read_metadata  # polars does not tell these sizes

        with self._file.open() as content:
            try:
                metadata = read_metadata(content)
            except (pyarrow.ArrowException, OSError, ValueError) as error:
                raise self._damaged(error) from error
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        # A run of equal values takes no room even before compression, so each counts a byte.
        unpacked = sum(one.total_byte_size + one.num_rows * one.num_columns for one in groups)
        check_unpacked(self.name, self._file.path.stat().st_size, unpacked)
        return int(unpacked // max(metadata.num_rows, 1)) + 1


class ArrowTable(PolarsTable):
    """A file (Feather), or a stream, as the `datasets` library saves. A stream is loaded whole."""

    def __init__(self, file: File, settings: ReadSettings) -> None:
        check_unpacked(file.path, file.path.stat().st_size, _declared_size(file))

        def scan() -> pl.LazyFrame:
            if file.start.startswith(b"ARROW1"):
                return pl.scan_ipc(_source(file), glob=False, hive_partitioning=False)
            return pl.read_ipc_stream(file.read()).lazy()

        super().__init__(str(file.path), file.path.parent, "Arrow", scan, settings)


class PandasTable(Table):
    """Read as Python values, since a column of objects may mix types as JSON does."""

    bulk_rows = 100_000

    def __init__(self, name: str, frame: Any, settings: ReadSettings) -> None:
        self._frame = frame
        super().__init__(name, Path(), "pandas", map(str, frame.columns), settings)

    def unchecked_chunks(self, columns: Sequence[str], rows: int) -> Iterator[Chunk]:
        for start in range(0, len(self._frame), rows):
            cells = {}
            for column in columns:
                part = self._frame.iloc[start : start + rows, self.columns.index(column)]
                values = part.astype(object).where(part.notna(), None).tolist()
                cells[column] = list(map(_without_numpy, values))
            yield Chunk(self.name, cells, start + 1)


def _without_numpy(cell: Any) -> Any:
    if isinstance(cell, str):
        return cell
    if isinstance(cell, dict):
        return {key: _without_numpy(value) for key, value in cell.items()}
    cell = cell.tolist() if hasattr(cell, "tolist") else cell
    return list(map(_without_numpy, cell)) if isinstance(cell, list | tuple) else cell


def _declared_size(file: File) -> int:
    """No library tells it. Each compressed buffer is aligned, and has its size before its frame."""
    total, before = 0, b""
    with file.open() as content:
        while block := content.read(8 * MIB):
            words = np.frombuffer(before + block[: len(block) // 8 * 8], "<u8")
            sizes = words[:-1][np.isin(words[1:].astype(np.uint32), _FRAME_MARKS)]
            total, before = total + int(sizes[sizes < 2**48].sum()), block[-8:]
    return total


def _evenly(frames: Iterator[pl.DataFrame], rows: int) -> Iterator[pl.DataFrame]:
    """In chunks that end at the same rows for any columns: a categorical's end with a row group."""
    held = pl.DataFrame()
    for frame in frames:
        if held.vstack(frame, in_place=True).height >= rows:
            yield held.head(rows).rechunk()
            held = held.slice(rows)
    yield held.rechunk()


def _source(file: File) -> Path | bytes:
    return file.read() if file.is_gzip else file.path


def _text_size(cells: pl.Series) -> int:
    if isinstance(cells.dtype, pl.List):
        return _text_size(cells.explode())
    if isinstance(cells.dtype, pl.Struct):
        return sum(map(_text_size, cells.struct.unnest()))
    if cells.dtype in (pl.String, pl.Binary):
        return int(cells.cast(pl.Binary).bin.size().cast(pl.Int64).sum())
    return 0
