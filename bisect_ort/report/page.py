"""A diagnosis as one HTML page."""

from html import escape

from bisect_ort.diagnosis.result import Diagnosis
from bisect_ort.report.terminal import summary


def render(diagnosis: Diagnosis) -> str:
    return f'<!doctype html><meta charset="utf-8"><pre>{escape(summary(diagnosis, None).plain)}</pre>'
