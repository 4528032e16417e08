"""Finding an installed browser, and starting it without a window, a network or anything of the user's."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from bisect_ort.errors import BisectError
from bisect_ort.targets.web import keeper

MANUAL = "manual"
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
_CHROMIUM_FLAGS = (
    f"--user-data-dir={keeper.PROFILE}",
    "--headless",
    "--enable-unsafe-webgpu",
    "--enable-webgpu-developer-features",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-extensions",
    "--disable-sync",
    "--disable-features=OptimizationGuideOnDeviceModel,OnDeviceModelPerformanceParams",
    "--host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE 127.0.0.1",
)
# Without a window Chromium leaves the GPU alone. With these, it has no adapter at all where there is no GPU.
# Without VulkanFromANGLE, its GPU process fails in an endless loop where Mesa's software driver is installed.
_FOR_VULKAN = ("--enable-features=Vulkan,VulkanFromANGLE", "--use-angle=vulkan", "--disable-vulkan-surface")
_FOR_THE_GPU = ("--enable-gpu", *_FOR_VULKAN * (sys.platform == "linux"))
_FIREFOX_FLAGS = ("--profile", keeper.PROFILE, "--headless", "--no-remote")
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

    def open(self, url: str, log: Path) -> "subprocess.Popen[bytes]":
        """The browser lives until `end` gets what this returns, or until we die."""
        if "firefox" in self.program.name.lower():
            flags = list(_FIREFOX_FLAGS)
        else:
            flags = [*_CHROMIUM_FLAGS, *_FOR_THE_GPU * self.asks_for_gpu]
            # Chromium does not start as root with its sandbox.
            flags += ["--no-sandbox"] * (sys.platform != "win32" and os.geteuid() == 0)
        preferences = "".join(f'user_pref("{k}", {json.dumps(v)});\n' for k, v in _FIREFOX_PREFERENCES.items())
        asked = json.dumps({"command": [str(self.program), *flags, url], "preferences": preferences})
        with log.open("ab") as output:
            command = [sys.executable, "-P", keeper.__file__, asked]
            return subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=output, stderr=output, start_new_session=True
            )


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
