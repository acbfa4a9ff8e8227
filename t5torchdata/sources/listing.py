"""Finds the files that a path, folder, glob or URL stands for."""

import errno
import glob
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from t5torchdata.errors import DataError
from t5torchdata.sources.files import File, filesystem, remote_stamp
from t5torchdata.sources.formats import file_name, name_format

_NOT_DATA = re.compile(
    r"(readme|licen[cs]e|notice|changelog|citation|checksums?|(md5|sha\d+)sums?)(\.(md|txt|rst|cff))?"
    r"|(dataset_infos?|dataset_dict|state|metadata|manifest)\.json|thumbs\.db|desktop\.ini"
    r"|_[^.]*|.*\.(crc|md5|sha\d+|lock)|.*_\$folder\$",
    re.IGNORECASE,
)
_LISTING_PAYS_FROM = 8


def list_files(patterns: Sequence[str]) -> list[File]:
    """Files in the order of `patterns`, and sorted within each."""
    listed = _list_shared_folders(patterns)
    files = [file for pattern in patterns for file in listed.get(pattern) or _expand(pattern)]
    for url, count in Counter(file.url for file in files).items():
        if count > 1:
            raise ValueError(
                f"{url} is in shards {count} times, so its text would repeat. List it once, or "
                "weight it with a Mixture."
            )
    return files


def _list_shared_folders(patterns: Sequence[str]) -> dict[str, list[File]]:
    """One listing for each remote folder that many of the URLs lie in."""
    remote = (url for url in patterns if "://" in url and not url.startswith(("http", "file:")))
    listed = {}
    for folder, count in Counter(url.rpartition("/")[0] for url in remote).items():
        if count >= _LISTING_PAYS_FROM and not glob.has_magic(folder):
            system, path = filesystem(folder)
            for info in system.ls(path, detail=True, refresh=True):
                if info["type"] == "file":
                    url = f"{folder}/{info['name'].rpartition('/')[2]}"
                    listed[url] = [_remote_file(url, info)]
    return listed


def _expand(pattern: str) -> list[File]:
    pattern = pattern.removeprefix("file://")
    files = _expand_remote(pattern) if "://" in pattern else _expand_local(pattern)
    if not files:
        problem = "matches no data file" if glob.has_magic(pattern) else "holds no data file"
        raise FileNotFoundError(f"{pattern} {problem}. Check the path.")
    return sorted(files, key=lambda file: file.url)


def _expand_local(pattern: str) -> list[File]:
    path = os.path.expanduser(pattern)
    # A name may contain brackets, so what exists is never taken for a glob.
    if os.path.lexists(path):
        found = [path]
    elif glob.has_magic(path):
        folder, name = os.path.split(path)
        path = os.path.join(glob.escape(folder), name) if os.path.isdir(folder) else path
        matches = glob.glob(path, recursive=True)
        found = [match for match in matches if _is_data(os.path.basename(match))]
    else:
        raise FileNotFoundError(errno.ENOENT, "No such file or folder. Check the path", pattern)
    paths = {
        os.path.abspath(file)
        for match in found
        for file in (_walk(match) if os.path.isdir(match) else [match])
    }
    stats = ((file, os.stat(file)) for file in paths)
    return [File(file, stat.st_size, stat.st_mtime_ns) for file, stat in stats]


def _walk(folder: str) -> Iterator[str]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir():
                yield from _walk(entry.path) if _is_data_folder(entry.name) else ()
            elif _is_data(entry.name):
                yield _of_known_format(entry.path)


def _expand_remote(url: str) -> list[File]:
    system, path = filesystem(url)
    if url.startswith("http") and "*" not in url:
        return [_remote_file(url, system.info(path))]
    system.invalidate_cache()
    if glob.has_magic(path) and not system.exists(path):
        root = path[: re.split(r"[*?\[]", path)[0].rfind("/")]
        found = system.glob(path, detail=True)
        folders = [name for name, info in found.items() if info["type"] == "directory"]
    elif (info := system.info(path))["type"] == "file":
        return [_remote_file(url, info)]
    else:
        root, found, folders = path.rstrip("/"), {}, [path]
    inside = {}
    for folder in folders:
        inside.update(system.find(folder, detail=True))
    files = []
    for name, info in (found | inside).items():
        *parents, last = name[len(root) + 1 :].split("/")
        if info["type"] == "file" and _is_data(last) and all(map(_is_data_folder, parents)):
            full = system.unstrip_protocol(name)
            files.append(_remote_file(full if name in found else _of_known_format(full), info))
    return files


def _remote_file(url: str, info: dict[str, Any]) -> File:
    if info.get("size") is None:
        raise OSError(f"The server does not give the size of {url}. Download the file first.")
    return File(url, info["size"], remote_stamp(info))


def _is_data(name: str) -> bool:
    return bool(name) and not name.startswith(".") and not _NOT_DATA.fullmatch(name)


def _is_data_folder(name: str) -> bool:
    return not name.startswith(".") and name not in ("_temporary", "__MACOSX", "__pycache__")


def _of_known_format(url: str) -> str:
    if name_format(file_name(url)).records is None:
        raise DataError(
            f"{url} is in the corpus folder, but its extension is not that of text, JSON Lines or "
            "Parquet. Move it away, or choose the files with a glob."
        )
    return url
