"""Finding an installed browser, and starting it without a window, a network or anything of the user's."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from bisect_ort.errors import BisectError
from bisect_ort.targets.web import keeper

MANUAL = "manual"
# It lifts the list of blocked drivers, and also offers features that make the runtime pick other kernels.
UNSAFE = "--enable-unsafe-webgpu"
# Names on PATH, and then places in the folders for programs on Windows and macOS.
_PLACES = {
    "chromium": ("chromium", "chromium-browser", "Chromium.app/Contents/MacOS/Chromium"),
    "chrome": (
        "google-chrome",
        "Google/Chrome/Application/chrome.exe",
        "Google Chrome.app/Contents/MacOS/Google Chrome",
    ),
    "edge": (
        "microsoft-edge",
        "Microsoft/Edge/Application/msedge.exe",
        "Microsoft Edge.app/Contents/MacOS/Microsoft Edge",
    ),
    "firefox": ("firefox", "firefox-esr", "Mozilla Firefox/firefox.exe", "Firefox.app/Contents/MacOS/firefox"),
}
_UNWANTED_FEATURES = (
    "OptimizationGuideOnDeviceModel",
    "OnDeviceModelPerformanceParams",
    "AutoDeElevate",
    "msForceBrowserSignIn",
    "msEdgeUpdateLaunchServicesPreferredVersion",
)
_CHROMIUM_FLAGS = (
    f"--user-data-dir={keeper.PROFILE}",
    "--headless",
    "--enable-webgpu-developer-features",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-extensions",
    "--disable-sync",
    "--disable-edgeupdater",
    "--no-default-browser-check",
    # No one could answer a keychain's question.
    "--use-mock-keychain",
    "--password-store=basic",
    # On Windows it would end and start itself anew: in an elevated shell, and Edge under a compatibility layer.
    "--do-not-de-elevate",
    "--edge-skip-compat-layer-relaunch",
    f"--disable-features={','.join(_UNWANTED_FEATURES)}",
    "--host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE 127.0.0.1",
)
# Without a window Chromium leaves the GPU alone. With these, it has no adapter at all where there is no GPU.
# Without VulkanFromANGLE, its GPU process fails in an endless loop where Mesa's software driver is installed.
_FOR_VULKAN = ("--enable-features=Vulkan,VulkanFromANGLE", "--use-angle=vulkan", "--disable-vulkan-surface")
_FOR_THE_GPU = ("--enable-gpu", *_FOR_VULKAN * (sys.platform == "linux"))
_FIREFOX_FLAGS = ("--profile", keeper.PROFILE, "--headless", "--no-remote")
_FIREFOX_ON_WINDOWS = ("--wait-for-browser", "--no-deelevate")
_SNAP = re.compile(r"/snap/bin/([\w-]+)")
_LONGEST_WRAPPER = 8192
_FIREFOX_PREFERENCES = {
    "dom.webgpu.enabled": True,
    "dom.webgpu.allow-software": True,
    "gfx.webgpu.ignore-blocklist": True,
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
}


@dataclass(frozen=True)
class Browser:
    program: Path
    asks_for_gpu: bool = True
    is_unsafe: bool = False

    @property
    def is_firefox(self) -> bool:
        return "firefox" in self.program.name.lower()

    def fallbacks(self) -> list["Browser"]:
        """The ways to start it where it has no adapter, each further from the user's own."""
        if self.is_firefox:
            return []
        return [replace(self, is_unsafe=True), replace(self, is_unsafe=True, asks_for_gpu=False)]

    def open(self, url: str, log: Path) -> "subprocess.Popen[bytes]":
        """The browser lives until `end` gets what this returns, or until we die."""
        if self.is_firefox:
            flags = [*_FIREFOX_FLAGS, *_FIREFOX_ON_WINDOWS * (sys.platform == "win32")]
        else:
            flags = [*_CHROMIUM_FLAGS, *_FOR_THE_GPU * self.asks_for_gpu, *[UNSAFE] * self.is_unsafe]
            # Chromium does not start as root with its sandbox.
            flags += ["--no-sandbox"] * (sys.platform != "win32" and os.geteuid() == 0)
        preferences = "".join(f'user_pref("{k}", {json.dumps(v)});\n' for k, v in _FIREFOX_PREFERENCES.items())
        asked = json.dumps(
            {
                "command": [str(self.program), *flags, url],
                "preferences": preferences,
                "parent": _folder_of_snap(self.program),
            }
        )
        with log.open("ab") as output:
            command = [sys.executable, "-P", keeper.__file__, asked]
            return subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=output, stderr=output, start_new_session=True
            )


def _folder_of_snap(program: Path) -> str | None:
    """A snap has a /tmp of its own, so its profile goes here. Ubuntu's /usr/bin/firefox is a script that starts one."""
    start = b""
    with contextlib.suppress(OSError), program.open("rb") as file:
        start = file.read(_LONGEST_WRAPPER)
    script = start.decode(errors="replace") if start.startswith(b"#!") else ""
    snap = _SNAP.search(program.as_posix()) or _SNAP.search(script)
    return str(Path.home() / "snap" / snap[1] / "common") if snap else None


def end(kept: "subprocess.Popen[bytes]") -> None:
    assert kept.stdin
    kept.stdin.close()
    kept.wait()


def find_browser(word: str) -> Browser | None:
    """`word` is a name, a path, or empty for the first that is installed. None where the user brings their own."""
    name = word.lower()
    if name == MANUAL:
        return None
    if name and name not in _PLACES:
        places = [os.path.expanduser(word)]
    else:
        # Chrome and Edge are Chromium too.
        kinds = {"": list(_PLACES), "chromium": ["chromium", "chrome", "edge"]}.get(name, [name])
        homes = ["", "/Applications", *map(os.environ.get, ("PROGRAMFILES", "PROGRAMFILES(X86)", "LOCALAPPDATA"))]
        known = (place for kind in kinds for place in _PLACES[kind])
        places = [os.path.join(home, place) for place in known for home in homes if home is not None]
    found = next(filter(None, map(shutil.which, places)), None)
    if found is None:
        raise BisectError(
            f"{f'The browser {word} was not' if word else 'No browser was'} found. The option browser takes "
            f"{', '.join(_PLACES)}, the path of one, or {MANUAL} for a page that you open yourself."
        )
    return Browser(Path(found).absolute())
