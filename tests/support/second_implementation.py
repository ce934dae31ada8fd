"""docs/format.md, followed to the letter. It shares no code with gitstate, and reads through the git program."""

import base64
import decimal
import hashlib
import itertools
import json
import math
import re
import subprocess
import zlib
from urllib.parse import unquote_to_bytes

from support.git import GIT_ENV

TAGS = {
    "$bytes": base64.b64decode,
    "$float": float,
    "$int": lambda text: int(text, 16),
    "$str": lambda text: base64.b64decode(text).decode(errors="surrogatepass"),
    "$object": dict,
}
LETTERS = """30-39 41-5A 61-7A C0-D6 D8-F6 F8-12F 132-148 14A-17E 391-3A1 3A3-3C9 400-45F 5D0-5EA 621-63A 641-64A
    3041-3096 30A1-30FA 30FC-30FC 4E00-9FFF AC00-D7A3"""
RANGES = [[int(end, 16) for end in span.split("-")] for span in LETTERS.split()]
DEVICES = {
    "CON",
    "PRN",
    "AUX",
    "NUL",
    "CONIN$",
    "CONOUT$",
    *(f"{port}{n}" for port in ("COM", "LPT") for n in range(10)),
}


# Reading. A folder is a dict by file name, and a file is bytes.


def run_git(repository, *args, input=None):
    command = ["git", f"--git-dir={repository}", *args]
    return subprocess.run(command, input=input, env=GIT_ENV, capture_output=True, check=True).stdout


def checked_out(repository, revision):
    rows = [row.split(b"\t", 1) for row in run_git(repository, "ls-tree", "-rz", revision).split(b"\0")[:-1]]
    blobs = run_git(repository, "cat-file", "--batch", input=b"".join(row[0][-40:] + b"\n" for row in rows))
    root, end = {}, -1
    for _, path in rows:
        start = blobs.index(b"\n", end + 1) + 1
        end = start + int(blobs[end + 1 : start].split()[2])
        *folders, name = path.decode().split("/")
        folder = root
        for part in folders:
            folder = folder.setdefault(part, {})
        folder[name] = blobs[start:end]
    return root


def trailers(repository, revision):
    message = run_git(repository, "cat-file", "commit", revision).decode().split("\n\n", 1)[1]
    return [tuple(line.split(": ", 1)) for line in message.split("\n")[2:-1]]


def untagged(members):
    name = next(iter(members), None)
    return TAGS[name](members[name]) if len(members) == 1 and name in TAGS else members


def read(name, content):
    if isinstance(content, dict):
        return read_folder(content)
    if name.endswith(".txt"):
        return content.decode()[:-1]
    return content if name.endswith(".bin") else json.loads(content.decode(), object_hook=untagged)


def read_folder(folder):
    if ".list" in folder:
        return read_parts(folder)
    if ".text" in folder:
        return "".join(read_parts(folder))
    order = next((read(name, folder[name]) for name in (".keys.json", ".keys") if name in folder), None)
    if ".wide" in folder:
        members = read_buckets(folder)
    else:
        by_hash = {sha256(key)[:32]: key for key in order or ()}
        members = {}
        for name, content in folder.items():
            stem = name if isinstance(content, dict) else name.rpartition(".")[0]
            if stem != ".keys":
                key = by_hash[stem[-32:]] if "~" in stem else unescaped(stem)
                members[key] = read(name, content)
    return {key: members[key] for key in (sorted(members) if order is None else order)}


def unescaped(stem):
    return "" if stem == "%" else unquote_to_bytes(stem).decode(errors="surrogatepass")


def read_parts(folder):
    items = []
    for name in sorted((name for name in folder if name[0] != "."), key=lambda name: int(name.partition(".")[0])):
        if ".item" in name:
            items.append(read(name, folder[name]))
        else:
            items += read_parts(folder[name]) if isinstance(folder[name], dict) else read(name, folder[name])
    return items


def read_buckets(folder):
    members = {}
    for name, content in folder.items():
        if name[0] != ".":
            is_split = isinstance(content, dict) and ".wide" in content
            members.update(read_buckets(content) if is_split else read(name, content))
    return members


# Writing. A stored value is its ending ("" for a folder) and its id.


def utf8(text):
    return text.encode(errors="surrogatepass")


def sha256(text):
    return hashlib.sha256(utf8(text)).hexdigest()


def has_surrogate(text):
    return re.search("[\ud800-\udfff]", text) is not None


def tagged(value):
    if isinstance(value, bytes):
        return {"$bytes": base64.b64encode(value).decode()}
    if isinstance(value, str) and has_surrogate(value):
        return {"$str": base64.b64encode(utf8(value)).decode()}
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": "nan" if math.isnan(value) else "inf" if value > 0 else "-inf"}
    if isinstance(value, int) and abs(value) >= 2**1024:
        return {"$int": f"{value:#x}"}
    if isinstance(value, list):
        return [tagged(item) for item in value]
    if not isinstance(value, dict):
        return value
    if any(map(has_surrogate, value)) or (len(value) == 1 and value.keys() <= TAGS.keys()):
        return {"$object": [[tagged(key), tagged(item)] for key, item in value.items()]}
    return {key: tagged(item) for key, item in value.items()}


def spelt_float(number):
    shortest = decimal.Decimal(repr(number)).normalize()
    if -4 <= shortest.adjusted() < 16:
        return f"{shortest:f}" + ("" if "." in f"{shortest:f}" else ".0")
    return f"{shortest.scaleb(-shortest.adjusted()):f}e{shortest.adjusted():+03}"


def spelt(data, indent=None):
    if isinstance(data, str):
        short = dict(zip('"\\\b\f\n\r\t', '"\\bfnrt', strict=True))
        return '"' + re.sub(r'["\\\0-\x1f]', lambda c: "\\" + short.get(c[0], f"u{ord(c[0]):04x}"), data) + '"'
    if isinstance(data, float):
        return spelt_float(data)
    if not isinstance(data, list | dict):
        return "null" if data is None else str(data).lower()
    inner = None if indent is None else indent + "  "
    if isinstance(data, list):
        start, end, parts = "[", "]", [spelt(item, inner) for item in data]
    else:
        start, end, parts = "{", "}", [f"{spelt(key)}: {spelt(item, inner)}" for key, item in data.items()]
    if indent is None or not parts:
        return start + ", ".join(parts) + end
    return f"{start}\n{inner}" + f",\n{inner}".join(parts) + f"\n{indent}{end}"


def line(value):
    return spelt(tagged(value)).encode()


def file(ending, data):
    return ending, hashlib.sha1(b"blob %d\0%s" % (len(data), data)).digest()


def folder(members, marker=None):
    entries = {stem + (ending or "/"): id for stem, (ending, id) in members.items()}
    if marker:
        entries[marker] = file("", b"")[1]
    data = b"".join(
        (b"40000 " if name.endswith("/") else b"100644 ") + name.removesuffix("/").encode() + b"\0" + entries[name]
        for name in sorted(entries, key=str.encode)
    )
    return "", hashlib.sha1(b"tree %d\0%s" % (len(data), data)).digest()


def page(lines):
    return b"[\n  " + b",\n  ".join(lines) + b"\n]\n"


def state_id(state):
    return (write(state) if state else folder({".keys": write([])}))[1].hex()


def write(value):
    if isinstance(value, bytes):
        return file(".bin", value)
    if isinstance(value, str) and not re.search("\0|[\ud800-\udfff]|\\A\ufeff|\r\\Z", value):
        return file(".txt", value.encode() + b"\n")
    if isinstance(value, list) and len(line(value)) > 4096:
        return write_list(value)
    if isinstance(value, dict) and len(value) > 128:
        return folder({".keys": write(list(value)), **buckets(value, 0)}, ".wide")
    if isinstance(value, dict) and value:
        members = dict(zip(stems(list(value)), map(write, value.values()), strict=True))
        if list(value) != sorted(value) or "~" in "".join(members):
            members[".keys"] = write(list(value))
        return folder(members)
    return file(".json", spelt(tagged(value), "").encode() + b"\n")


def escaped(character):
    return "".join(f"%{byte:02X}" for byte in utf8(character))


def is_kept(key, index):
    character = key[index]
    if character in ". " and index in (0, len(key) - 1):
        return False
    if character == "." and utf8(key[index + 1 :]).lower() in (b"txt", b"json", b"bin"):
        return False
    return character in "_-. @#$+=,()" or any(low <= ord(character) <= high for low, high in RANGES)


def stems(keys):
    typed = ["".join(c if is_kept(key, n) else escaped(c) for n, c in enumerate(key)) or "%" for key in keys]
    folded = [stem.casefold() for stem in typed]
    for key, stem in zip(keys, typed, strict=True):
        if folded.count(stem.casefold()) > 1:
            stem = "".join(c if re.fullmatch("[0-9a-z_-]", c) else escaped(c) for c in key)
        if stem.partition(".")[0].rstrip(" ").encode().upper().decode() in DEVICES:
            stem = escaped(stem[0]) + stem[1:]
        yield f"{stem[:24]}~{sha256(key)[:32]}" if len(stem.encode()) > 120 else stem


def runs(things, ends):
    run = []
    for thing in things:
        run.append(thing)
        if ends(run):
            yield run
            run = []
    if run:
        yield run


def ends_page(lines):
    size, last = sum(map(len, lines)), lines[-1]
    return (size >= 4096 and zlib.crc32(last) % 8192 < len(last)) or size >= 32768 or len(lines) == 1024


def ends_group(parts):
    return len(parts) == 64 or (len(parts) >= 8 and parts[-1][2][1][0] < 16)


def write_list(items):
    parts = []
    for is_large, stretch in itertools.groupby(items, lambda item: len(line(item)) > 8192):
        if is_large:
            parts += [(1, ".item", write(item)) for item in stretch]
        else:
            parts += [(len(run), "", file(".json", page(run))) for run in runs(map(line, stretch), ends_page)]
    while True:
        parts = [group(run) for run in runs(parts, ends_group)]
        if len(parts) == 1:
            return parts[0][2]


def group(parts):
    members, count = {}, 0
    for size, suffix, stored in parts:
        members[f"{count:04}{suffix}"] = stored
        count += size
    return count, "", folder(members, ".list")


def buckets(members, depth):
    by_digit = {}
    for key, value in members.items():
        by_digit.setdefault(sha256(key)[depth], {})[key] = value
    return {digit: bucket(held, depth + 1) for digit, held in by_digit.items()}


def bucket(members, depth):
    lines = sorted(line([key, value]) for key, value in members.items())
    if max(map(len, lines)) <= 8192 and len(page(lines)) <= 16384:
        return file(".json", page(lines))
    return write(members) if len(members) == 1 else folder(buckets(members, depth), ".wide")
