"""From `web@WHERE` to a page that is waiting for jobs."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

from bisect_ort.errors import BisectError
from bisect_ort.targets.spec import TargetSpec, name_and_place
from bisect_ort.targets.target import Settings, Starting, Target
from bisect_ort.targets.trial import measured_on
from bisect_ort.targets.web import options
from bisect_ort.targets.web.browsers import Browser, find_browser
from bisect_ort.targets.web.facts import details_of
from bisect_ort.targets.web.npm import find_release
from bisect_ort.targets.web.runner import WebRunner
from bisect_ort.targets.web.tab import Place, Tab, first_tab
from bisect_ort.tensors.store import Store


def connect_web(spec: TargetSpec, side: str, folder: Path, timeout: float, notify: Callable[[str], None]) -> Starting:
    """The browser starts only when it is waited for, so that bad input never waits for a page to be opened."""
    if spec.python or spec.host:
        raise BisectError(
            f"A browser takes neither --{side}-python nor --{side}-host. For one on another machine, use "
            f"--{side}-option browser=manual and forward the port."
        )
    level = spec.level or ("disable" if side == "reference" else "all")
    settings = options.completed(Settings(level, spec.options, spec.config, session=spec.session))
    browser = find_browser(settings.options.get("browser", ""))
    release = find_release(name_and_place(spec)[1], notify)
    options.page_setup(settings, release)
    place = Place(browser, release.folder, Store(folder), folder / f"{side}.log", options.power_preference(settings))

    opened = ExitStack()

    def ready() -> Target:
        tab = Tab(place) if settings.options["backend"] == "wasm" else first_tab(place)
        runner = WebRunner(release, opened.enter_context(closing(tab)), settings, timeout)
        opened.callback(runner.close)
        # The other two always compute in the tensors' own types.
        may_narrow = settings.options["backend"] in ("webgl", "webnn")
        runner.computes_in(spec.precision or (may_narrow and measured_on(runner, settings, folder)) or "float32")
        return Target(runner, settings)

    return Starting(ready, opened.close)


def adapter_of(browser: Browser | None, folder: Path) -> dict[str, str]:
    """The browser's name and its WebGPU adapter, without a runtime."""
    with closing(first_tab(Place(browser, None, Store(folder), folder / "browser.log"))) as tab:
        return details_of(tab, needs_adapter=True)
