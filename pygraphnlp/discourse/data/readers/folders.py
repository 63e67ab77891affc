"""Which files of a folder make up its corpus."""

import re
from pathlib import Path

SECTION_FOLDER = re.compile(r"[0-9]{2}")
ANNOTATION_FOLDERS = ("gold", "ann")
"""Beside `raw`, in PDTB 3's release and in what its annotation tool writes."""

_KINDS = {".rels": "DISRPT", ".pipe": "PDTB"} | dict.fromkeys((".csv", ".tsv", ".json", ".jsonl"), "table")


def _entries(folder: Path) -> list[Path]:
    """Less the hidden files of editors and spreadsheets."""
    return sorted((path for path in folder.iterdir() if not path.name.startswith((".", "~$"))), key=lambda p: p.name)


def _kind(file: Path) -> str | None:
    folder = file.absolute().parent.name
    if file.suffix.lower() in ("", ".txt") and (SECTION_FOLDER.fullmatch(folder) or folder in ANNOTATION_FOLDERS):
        return "PDTB"
    return _KINDS.get(file.suffix.lower())


def corpus_files(path: Path) -> list[Path]:
    """The files to read for `path`. Only PDTB's own subfolders are entered, as others tend to be a corpus's splits."""
    if not path.is_dir():
        return [path]
    if (path / "relations.json").is_file():  # CoNLL-2016 keeps other JSON files beside it
        return [path / "relations.json"]
    annotations = (path / name for name in ANNOTATION_FOLDERS if (path / name).is_dir() and (path / "raw").is_dir())
    entries = _entries(next(annotations, path))
    folders = [entry for entry in entries if entry.is_dir()]
    entries += [entry for folder in folders if SECTION_FOLDER.fullmatch(folder.name) for entry in _entries(folder)]
    files = [entry for entry in entries if _kind(entry) and not entry.is_dir()]
    if not files:
        advice = f": name one of its folders, such as {folders[0]}" if folders else ""
        raise ValueError(f"{path} holds no {', '.join(_KINDS)} or PDTB 3 file{advice}")
    if other := next((file for file in files if _kind(file) != _kind(files[0])), None):
        raise ValueError(f"{path} mixes formats, such as {files[0].name} and {other.name}: name one, or move the other")
    return files
