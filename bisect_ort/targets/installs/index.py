"""The package index that the user has configured, for uv or else for pip."""

import configparser
import contextlib
import logging
import os
import sys
import tomllib
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from packaging.tags import platform_tags
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

_INDEX_SECONDS = 20


@dataclass(frozen=True)
class Index:
    """No `default` means the public index. `links` are folders or pages of wheels."""

    default: str | None = None
    extra: tuple[str, ...] = ()
    links: tuple[str, ...] = ()


def configured_index() -> Index:
    for_uv = _for_uv()
    return for_uv if for_uv != Index() else _for_pip()


def uv_environ() -> dict[str, str]:
    """Variables that hand pip's settings to uv. Unlike arguments, they keep a password out of the process list."""
    if _for_uv() != Index():
        return dict(os.environ)
    index, pip = _for_pip(), _pip_settings()
    # pip passes over a folder that is missing, and uv runs in another working directory.
    links = [link if "://" in link else os.path.abspath(link) for link in index.links]
    translated = {
        "UV_DEFAULT_INDEX": index.default,
        "UV_EXTRA_INDEX_URL": " ".join(index.extra),
        "UV_FIND_LINKS": ",".join(link for link in links if "://" in link or os.path.exists(link)),
        "UV_INDEX_STRATEGY": "unsafe-best-match",  # pip's rule: all indexes count alike.
        "UV_INSECURE_HOST": " ".join(pip.get("trusted-host", "").split()),
        "SSL_CERT_FILE": pip.get("cert"),
    }
    return {**{name: value for name, value in translated.items() if value}, **os.environ}


def wheels(package: str) -> dict[Version, set[int]]:
    """Final releases with a wheel for this platform, and the minor versions of Python 3 for each. Empty offline."""
    return _wheels(package, configured_index()) if not _offline() else {}


@cache
def _wheels(package: str, index: Index) -> dict[Version, set[int]]:
    import ssl

    from unearth import PackageFinder
    from unearth.auth import MultiDomainBasicAuth
    from unearth.fetchers import PyPIClient

    logging.getLogger("unearth").setLevel(logging.ERROR)
    environ, names = uv_environ(), []
    # A finder that is given no place looks in the public index.
    places: list[tuple[list[str], list[str]]] = [([url] if url else [], []) for url in (index.default, *index.extra)]
    for urls, links in [*places, *(([], [link]) for link in index.links)]:
        # The errors are those of whichever HTTP library unearth uses. A place that fails has no wheels.
        with contextlib.suppress(Exception):
            cert = environ.get("SSL_CERT_FILE")
            verify = ssl.create_default_context(cafile=cert) if cert else True
            trusted = environ.get("UV_INSECURE_HOST", "").split()
            with PyPIClient(trusted_hosts=trusted, verify=verify, timeout=_INDEX_SECONDS) as client:
                client.auth = MultiDomainBasicAuth(prompting=False, index_urls=urls)
                session: Any = client
                finder = PackageFinder(session, index_urls=urls, find_links=links, ignore_compatibility=True)
                names += [found.link.filename for found in finder.find_all_packages(package)]
    platforms, pythons = set(platform_tags()), defaultdict(set)
    for name in names:
        try:
            _, version, _, tags = parse_wheel_filename(name)
        except InvalidWheelFilename:
            continue
        for tag in tags:
            if tag.platform in platforms and tag.interpreter.startswith("cp3") and not version.is_prerelease:
                pythons[version].add(int(tag.interpreter.removeprefix("cp3")))
    return dict(pythons)


def _offline() -> bool:
    return os.environ.get("UV_OFFLINE", "").lower() in ("1", "true", "yes")


def _for_uv() -> Index:
    get = os.environ.get
    defaults = [url for url in (get("UV_DEFAULT_INDEX"), get("UV_INDEX_URL")) if url]
    extra = f"{get('UV_INDEX', '')} {get('UV_EXTRA_INDEX_URL', '')}".split()
    links = [link for link in get("UV_FIND_LINKS", "").split(",") if link]
    files = [folder / "uv" / "uv.toml" for folder in reversed(_config_folders())]
    for file in [Path(os.environ["UV_CONFIG_FILE"])] if get("UV_CONFIG_FILE") else files:
        try:
            settings = tomllib.loads(file.read_text(encoding="utf-8"))
        except (OSError, ValueError):
            continue
        settings |= settings.get("pip", {})
        for entry in settings.get("index", ()):
            (defaults if entry.get("default") else extra).append(entry["url"])
        defaults += [settings["index-url"]] if "index-url" in settings else []
        extra += settings.get("extra-index-url", ())
        links += settings.get("find-links", ())
    return Index(_unnamed(defaults[0]) if defaults else None, tuple(map(_unnamed, extra)), tuple(links))


def _unnamed(index: str) -> str:
    """uv also takes NAME=URL."""
    name, equals, url = index.partition("=")
    return url if equals and "/" not in name else index


def _for_pip() -> Index:
    pip = _pip_settings()
    return Index(
        pip.get("index-url"), tuple(pip.get("extra-index-url", "").split()), tuple(pip.get("find-links", "").split())
    )


def _pip_settings() -> dict[str, str]:
    home, name = Path.home(), "pip.ini" if sys.platform == "win32" else "pip.conf"
    folders = [*(folder / "pip" for folder in _config_folders()), home / "Library/Application Support/pip"]
    files = [folder / name for folder in (Path("/etc"), home / ".pip", home / "pip", *folders, Path(sys.prefix))]
    named = os.environ.get("PIP_CONFIG_FILE", "")
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read([] if named == os.devnull else [*files, named], encoding="utf-8-sig")
    except (configparser.Error, UnicodeError):
        parser.clear()
    pairs = [pair for section in ("global", "install") if section in parser for pair in parser.items(section)]
    pairs += [(key.removeprefix("PIP_"), value) for key, value in os.environ.items() if key.startswith("PIP_")]
    return {key.lower().replace("_", "-"): value for key, value in pairs if value}


def _config_folders() -> list[Path]:
    """The system's, then the user's."""
    get = os.environ.get
    if sys.platform == "win32":
        return [Path(os.environ[name]) for name in ("PROGRAMDATA", "APPDATA") if get(name)]
    system = ["/etc", *(get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")]
    return [*map(Path, system), Path(get("XDG_CONFIG_HOME") or Path.home() / ".config")]
