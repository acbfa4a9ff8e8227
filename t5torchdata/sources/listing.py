"""Finds the files that a path, folder, glob or URL stands for."""

import errno
import glob
import logging
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from t5torchdata.errors import DataError
from t5torchdata.sources.files import File, filesystem, remote_stamp
from t5torchdata.sources.formats import STORE_MARKER, file_name, name_format

logger = logging.getLogger(__name__)
_NOT_DATA = re.compile(
    r"(readme|licen[cs]e|checksums?|(md5|sha\d+)sums?)(\.(md|txt|rst))?|citation\.cff|changelog\.md"
    r"|(dataset_infos?|dataset_dict|state|metadata|manifest)\.json|thumbs\.db|desktop\.ini"
    r"|(?-i:COPYING|NOTICE|AUTHORS|CHANGELOG|VERSION|MANIFEST|Makefile)|wget-log(\.\d+)?"
    r"|_[^.]*|.*\.(crc|md5|sha\d+|lock)|.*_\$folder\$",
    re.IGNORECASE,
)
_LISTING_PAYS_FROM = 8


def list_files(patterns: Sequence[str]) -> list[File]:
    """Files in the order of `patterns`, and sorted within each."""
    listed = _list_shared_folders(patterns)
    files = [file for pattern in patterns for file in listed.get(pattern) or _expand(pattern)]
    seen: dict[str, File] = {}
    for file in files:
        real = file.url if "://" in file.url else os.path.realpath(file.url)
        if seen.setdefault(real, file) is not file and file.size:
            raise ValueError(
                f"{seen[real].url} is in shards twice, the second time as {file.url}, so its text "
                "would repeat. List it once, or weight it with a Mixture."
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


def _is_store(folder: str) -> bool:
    return os.path.exists(os.path.join(folder, STORE_MARKER))


def _walk(folder: str) -> Iterator[str]:
    if _is_store(folder):
        raise ValueError(
            f"{folder} is a prepared folder, not text. Give it to T5PretrainingDataset on its own, "
            "or with other prepared folders in a Mixture."
        )
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir() and _is_store(entry.path):
                logger.warning("%s is a prepared folder, so it is not read as text.", entry.path)
            elif entry.is_dir():
                yield from _walk(entry.path) if _is_data_folder(entry.name) else ()
            elif _is_data(entry.name):
                yield _of_known_format(entry.path)


def _expand_remote(url: str) -> list[File]:
    system, path = filesystem(url)
    if url.startswith("http") and "*" not in url:
        try:
            return [_remote_file(url, system.info(path))]
        except FileNotFoundError as error:  # fsspec says this for any failure, such as a 403.
            raise FileNotFoundError(f"Could not get {url}: {error.__cause__}") from error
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
    is_data = bool(name) and not name.startswith(".") and not _NOT_DATA.fullmatch(name)
    if not is_data and name.lower().endswith(".txt") and not name.startswith("._"):
        logger.warning("%s is left out as metadata. If it is data, rename it.", name)
    return is_data


def _is_data_folder(name: str) -> bool:
    return not name.startswith(".") and name not in ("_temporary", "__MACOSX", "__pycache__")


def _of_known_format(url: str) -> str:
    if url.endswith(".arrow"):
        raise DataError(f"{url} is an Arrow file. Pass datasets.load_from_disk(...) as shards.")
    if name_format(file_name(url)).records is None:
        raise DataError(
            f"{url} is in the corpus folder, but its extension is not that of text, JSON Lines or "
            "Parquet. Move it away, or choose the files with a glob."
        )
    return url
