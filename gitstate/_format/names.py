"""Keys, runs and branches as names that Git and every common file system accept."""

from __future__ import annotations

import functools
import hashlib
import re
from collections import Counter
from urllib.parse import unquote_to_bytes

from gitstate._errors import InvalidArgument
from gitstate._values.paths import brief
from gitstate._values.plain import utf8

MAX_NAME_LENGTH = 200
HASH_MARK = "~"

# Fixed ranges, so that a name never depends on the Unicode tables of the machine that wrote it.
_LETTERS = (
    "0-9A-Za-z\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u012f\u0132-\u0148\u014a-\u017e\u0391-\u03a1\u03a3-\u03c9"
    "\u0400-\u045f\u05d0-\u05ea\u0621-\u063a\u0641-\u064a\u3041-\u3096\u30a1-\u30fa\u30fc"
    "\u4e00-\u9fff\uac00-\ud7a3"
)
_UNSAFE_IN_KEY = re.compile(rf"[^{_LETTERS}_\-. @#$+=,()]|\A[. ]|[. ]\Z|\.(?=(?ai:txt|json|bin)\Z)")
_UNSAFE_IN_NAME = re.compile(rf"[^{_LETTERS}_\-.]|\A[.\-]|\.\Z|\.(?=\.|(?ai:lock)\Z)|\AH(?=EAD\Z)")
_NOT_LOWER_CASE = re.compile(r"[^0-9a-z_\-]")
_DEVICE = re.compile(r"(?ai)(?:CON|PRN|AUX|NUL|CONIN\$|CONOUT\$|COM[0-9]|LPT[0-9]) *(?:\.|\Z)")
_PIECE = re.compile("%..|.")
_LONGEST_STEM, _LONGEST_FOLDER, _KEPT_CHARACTERS = 120, 240, 24
_REF_CONTINUES = "+/"


def _escape(match: re.Match[str]) -> str:
    return "".join(f"%{byte:02X}" for byte in utf8(match[0]))


def _avoid_device(name: str) -> str:
    return f"%{ord(name[0]):02X}{name[1:]}" if _DEVICE.match(name) else name


def _shorten(name: str, text: str, limit: int) -> str:
    if len(name.encode()) <= limit:
        return name
    return name[:_KEPT_CHARACTERS] + HASH_MARK + hashlib.sha256(utf8(text)).hexdigest()[:32]


def unescape(name: str) -> str:
    """The text behind a name. A name that a person made up and that does not decode stands for itself."""
    if "%" not in name:
        return name
    try:
        return "" if name == "%" else unquote_to_bytes(name).decode(errors="surrogatepass")
    except UnicodeError:
        return name


@functools.lru_cache(maxsize=4096)
def _typed_stem(key: str) -> str:
    return _UNSAFE_IN_KEY.sub(_escape, key) or "%"


@functools.lru_cache(maxsize=128)
def key_stems(keys: tuple[str, ...]) -> tuple[str, ...]:
    """The file names, less their endings, of the keys of one folder."""
    typed = [_typed_stem(key) for key in keys]
    spellings = Counter(stem.casefold() for stem in typed)
    stems = [
        stem if spellings[stem.casefold()] == 1 else _NOT_LOWER_CASE.sub(_escape, key)
        for key, stem in zip(keys, typed, strict=True)
    ]
    return tuple(_shorten(_avoid_device(stem), key, _LONGEST_STEM) for key, stem in zip(keys, stems, strict=True))


def check_name(name: object, what: str) -> str:
    if not isinstance(name, str) or not 0 < len(name) <= MAX_NAME_LENGTH:
        raise InvalidArgument(
            f"{brief(name, 40)} cannot name {what}.", f"Give text of 1 to {MAX_NAME_LENGTH} characters."
        )
    return name


def run_folder(name: str) -> str:
    """A name too long to spell out is shortened, and then holds `HASH_MARK`."""
    return _shorten(_UNSAFE_IN_NAME.sub(_escape, check_name(name, "a run")), name, _LONGEST_FOLDER) + ".git"


@functools.lru_cache(maxsize=1024)
def branch_ref(name: str) -> str:
    """The branch's name below refs/heads/. A long one runs on through folders, so it always decodes."""
    parts = [""]
    for piece in _PIECE.findall(_UNSAFE_IN_NAME.sub(_escape, name)):
        if len((parts[-1] + piece).encode()) > _LONGEST_FOLDER:
            parts.append("")
        parts[-1] += "%2E" if piece == "." and not parts[-1] else piece
    return _REF_CONTINUES.join(parts)


def ref_branch(ref: str) -> str:
    return unescape(ref.replace(_REF_CONTINUES, ""))
