"""A diagnosis as report.json, and back."""

from dataclasses import dataclass
from pathlib import Path

import msgspec

from bisect_ort.errors import BisectError
from bisect_ort.result import SCHEMA, Diagnosis


@dataclass(frozen=True)
class _Stamp:
    schema: int


def to_json(diagnosis: Diagnosis) -> bytes:
    return msgspec.json.format(msgspec.json.encode(diagnosis), indent=1) + b"\n"


def load(path: Path) -> Diagnosis:
    """Read a report.json, or the one in the folder `path`."""
    if path.is_dir():
        path = path / "report.json"
    try:
        data = path.read_text("utf-8-sig")
        schema = msgspec.json.decode(data, type=_Stamp).schema
        if schema > SCHEMA:
            raise BisectError(
                f"{path} has schema {schema}, and this bisect-ort reads up to {SCHEMA}. Upgrade bisect-ort to read it."
            )
        return msgspec.json.decode(data, type=Diagnosis)
    except OSError as error:
        raise BisectError(
            f"Cannot read {path}: {error.strerror}. Give the folder that `bisect-ort run` wrote (its --out)"
            + (", and in it that of one session." if any(path.parent.glob("session-*/report.json")) else ".")
        ) from error
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BisectError(
            f"{path} is not a report as bisect-ort wrote it: {error}. `bisect-ort run` writes a new one."
        ) from error
