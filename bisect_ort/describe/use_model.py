"""A model of ours as a workaround."""

from collections.abc import Iterable

from bisect_ort.result import Workaround
from bisect_ort.targets.target import Target


def use_model(suspect: Target, summary: str, file: str, cures: Iterable[int]) -> Workaround:
    """With the lines that load it on the suspect."""
    runner, settings = suspect.runner, suspect.settings
    setup, page = runner.setup_code(settings), runner.page_setup(settings)
    return Workaround(
        summary,
        python=setup.script(file) if setup else "",
        cpp=runner.cpp_code(settings, settings, file),
        cures=tuple(cures),
        model=file,
        javascript=page.javascript(file) if page else "",
    )
