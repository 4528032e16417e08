"""What a page says of its browser, as a runtime's description."""

import re

from bisect_ort.errors import BisectError
from bisect_ort.targets.target import Runtime, Settings
from bisect_ort.targets.web import options
from bisect_ort.targets.web.browsers import UNSAFE
from bisect_ort.targets.web.npm import PACKAGE, NpmRelease
from bisect_ort.targets.web.tab import Tab

# Edge claims to be Chrome too, and both claim to be Safari.
_BROWSERS = {"Edg": "Edge", "Firefox": "Firefox", "Chrome": "Chrome", "Version": "Safari"}


def details_of(tab: Tab, needs_adapter: bool) -> dict[str, str]:
    facts, started = tab.facts, tab.place.browser
    products = dict(re.findall(r"(?:Headless)?(\w+)/(\d+)", facts.user_agent))
    browser = next((f"{name} {products[key]}" for key, name in _BROWSERS.items() if key in products), "The browser")
    if not needs_adapter:
        return {"browser": browser}
    if facts.adapter is None:
        raise BisectError(
            f"{browser} offers no WebGPU adapter. Use another with the option browser, "
            "browser=manual for your own, or backend=wasm."
        )
    kind = " (software)" * facts.is_software
    return {
        "browser": f"{browser} with {UNSAFE}" if started and started.is_unsafe else browser,
        "adapter": f"{facts.adapter}{kind}, {'with' if facts.has_float16 else 'without'} shader-f16",
    }


def runtime_of(release: NpmRelease, settings: Settings, tab: Tab) -> Runtime:
    """The system is the browser's, which may run on a phone."""
    on_webgpu = settings.options["backend"] == "webgpu"
    build = {"build": options.BUILDS[settings.options["build"]]} if on_webgpu else {}
    system, _, machine = tab.facts.platform.partition(" ")
    return Runtime(
        provider=settings.options["backend"],
        label=options.label_of(settings),
        package=PACKAGE,
        release=release.version,
        library=str(release.folder / options.page_setup(settings, release).script),
        python="",
        system=system,
        system_version="",
        machine=machine,
        details=build | details_of(tab, on_webgpu),
        api="JavaScript",
    )
