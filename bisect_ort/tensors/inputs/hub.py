"""What optimum, transformers.js and onnxruntime-genai's builder put into a model's folder, and what they call it."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, TypeAlias

from bisect_ort.errors import BisectError
from bisect_ort.tensors.inputs.formats import read_json
from bisect_ort.tensors.inputs.slots import listed

Role: TypeAlias = Literal["model", "encoder", "decoder", "decoder-with-past", "decoder-merged"]

# A variant adds to the name, as in encoder_model_quantized.onnx.
_STEMS: dict[Role, str] = {
    "encoder": "encoder_model",
    "decoder-merged": "decoder_model_merged",
    "decoder": "decoder_model",
    "decoder-with-past": "decoder_with_past_model",
}
PARTS = tuple(_STEMS)
_CONFIG, _GENERATION, _GENAI = "config.json", "generation_config.json", "genai_config.json"


def is_export(folder: Path) -> bool:
    """A repro folder has a model.onnx too, and no config."""
    has_config = (folder / _CONFIG).is_file() or (folder / _GENAI).is_file() or folder.absolute().name == "onnx"
    return folder.is_dir() and (has_config or not (folder / "model.onnx").is_file())


def beside(model: Path, name: str) -> Path | None:
    """Models from a hub lie one folder below their config and their tokenizer."""
    folder = model.absolute().parent
    for file in [folder / name] if name == _GENAI else [folder / name, folder.parent / name]:
        if file.is_file():
            return file
    return None


def role_of(model: Path) -> Role:
    for role, stem in _STEMS.items():
        if model.stem.startswith(stem):
            return role
    return "model"


def models_in(folder: Path) -> dict[Role, Path]:
    files = _onnx_files(folder) or _onnx_files(folder / "onnx")
    if not files:
        raise BisectError(f"{folder} holds no .onnx file. Pass the model's file, or the folder of its export.")
    models = {role_of(file): file for file in files}
    if len(models) < len(files) or ("model" in models and len(files) > 1):
        names = listed((file.name for file in files), most=30)
        raise BisectError(f"{files[0].parent} holds several models or variants: {names}. Pass the file of one.")
    return models


def paired(model: Path, other: Path | None) -> dict[Role, tuple[Path, Path | None]]:
    """The files that a program would load, each with the `other` model's file of its role. Either may be a folder."""
    ours = models_in(model) if model.is_dir() else {role_of(model): model}
    theirs = ours if other is None else models_in(other) if other.is_dir() else {role_of(other): other}
    roles = ours.keys() & theirs.keys()
    wanted = list(ours) if other is None or other.is_dir() else list(theirs)
    if "decoder-merged" in roles:
        wanted = [role for role in wanted if role not in ("decoder", "decoder-with-past")]
    elif "decoder" in roles:
        wanted = [role for role in wanted if role != "decoder-merged"]
    if not roles.issuperset(wanted):
        one, two = (listed(file.name for file in files.values()) for files in (ours, theirs))
        raise BisectError(f"The files don't pair by their roles: {one} against {two}. Pass one file of each.")
    return {role: (ours[role], other and theirs[role]) for role in wanted}


def earlier_models(decoder: Path) -> list[Path]:
    """Those beside it that run before its first step: the encoder, and the decoder that fills the cache."""
    role = role_of(decoder)
    if role in ("model", "encoder"):
        return []
    variant = decoder.name.removeprefix(_STEMS[role])
    roles: list[Role] = ["encoder", "decoder"] if role == "decoder-with-past" else ["encoder"]
    found = []
    for earlier in roles:
        files = [file for file in _onnx_files(decoder.parent) if role_of(file) == earlier]
        alike = [file for file in files if file.name == _STEMS[earlier] + variant] or files
        if len(alike) > 1:
            names = listed(file.name for file in alike)
            raise BisectError(f"{decoder.name} may go with any of {names}. Put it into a folder with one of them.")
        found += alike
    return found


def start_token(model: Path) -> int:
    """With which the decoder after an encoder begins."""
    token = _number(model, _GENERATION, "decoder_start_token_id")
    token = _number(model, _CONFIG, "decoder_start_token_id") if token is None else token
    if token is None:
        raise BisectError(f"No {_CONFIG} beside {model} gives the decoder_start_token_id. Copy it from the export.")
    return token


def end_tokens(model: Path) -> frozenset[int]:
    for place in ((_GENAI, "model"), (_GENERATION,), (_CONFIG,)):
        match _entry(model, *place, "eos_token_id"):
            case int(token):
                return frozenset([token])
            case list(tokens):
                return frozenset(token for token in tokens if isinstance(token, int))
    return frozenset()


def pad_token(model: Path) -> int:
    return max(_number(model, _CONFIG, "pad_token_id") or 0, 0)


def most_tokens(model: Path) -> int | None:
    """A tokenizer without a limit has a huge number there."""
    most = _number(model, "tokenizer_config.json", "model_max_length")
    return most if most and 0 < most < 1 << 31 else None


def head_size(model: Path) -> int | None:
    """genai's builder may leave it open in the model."""
    return _number(model, _GENAI, "model", "decoder", "head_size")


def shares_buffer(model: Path) -> bool:
    """Does genai bind each past and its present to one buffer?"""
    return _entry(model, _GENAI, "search", "past_present_share_buffer") is True


def present_of(past: str) -> str:
    """As in past_key_values.0.key, past_conv.0 and past.0.recurrent."""
    return re.sub("past_key_values|past", "present", past, count=1)


def _onnx_files(folder: Path) -> Sequence[Path]:
    return sorted(file for file in folder.glob("*.onnx") if not file.name.startswith("."))


def _entry(model: Path, name: str, *keys: str) -> object:
    file = beside(model, name)
    entry = read_json(file) if file else None
    for key in keys:
        entry = entry.get(key) if isinstance(entry, dict) else None
    return entry


def _number(model: Path, name: str, *keys: str) -> int | None:
    match _entry(model, name, *keys):
        case None:
            return None
        case int(number) | float(number) if number % 1 == 0:
            return int(number)
        case other:
            file = beside(model, name)
            raise BisectError(f"{file} gives the {keys[-1]} {other!r:.40}. Write a whole number there, without quotes.")
