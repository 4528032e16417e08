"""A race between threads. No real one shows on demand, so it is planted: it loses other values in each session."""

from dataclasses import replace

import numpy as np

from bisect_ort import diagnose
from bisect_ort.report.story import of_verdict
from bisect_ort.targets.target import Variant
from tests.models import X, chain, save
from tests.planted import Fault, Planted, blamed, connected

SWITCHES = {"memory reuse off": {"enable_mem_reuse": "false"}, "one thread": {"intra_op_num_threads": "1"}}


class Racing(Planted):
    """n3 races unless it has one thread. It is lucky in the first session of each model and settings that `rests`."""

    def __init__(self, folder, seed, rests=lambda names, settings: False):
        super().__init__(folder)
        self.losses, self.rests, self.met = np.random.default_rng(seed), rests, set()

    def load(self, model, settings):
        key = model.read_bytes(), repr(settings)
        self.faults = [Fault(("n3",), op="Mul", operand=np.float32(self.losses.uniform(0.1, 0.9)))]
        failure = super().load(model, settings)
        if settings.session.get("intra_op_num_threads") or (key not in self.met and self.rests(self.names, settings)):
            self.present = []
        self.met.add(key)
        return failure

    def variants(self, settings, nodes):
        return tuple(Variant(summary, replace(settings, session=session)) for summary, session in SWITCHES.items())


def diagnosed(folder, reference, suspect):
    with connected(reference, suspect):
        return diagnose(save(folder, chain(6)), X)


def summaries(diagnosis):
    return [each.summary for each in diagnosis.workarounds]


def test_a_workaround_is_found_where_the_reference_races_too(tmp_path):
    diagnosis = diagnosed(tmp_path, lambda folder: Racing(folder, 0), lambda folder: Racing(folder, 1))
    assert (blamed(diagnosis), diagnosis.findings[0].unsteady) == ([["n3"]], ("reference", "suspect"))
    assert summaries(diagnosis) == ["Run with one thread"]
    assert any("With one thread, the reference repeats itself, so" in each for each in diagnosis.warnings)


def test_a_sound_suspect_gets_no_workaround_for_a_race_of_the_reference(tmp_path):
    def sound(folder):
        runner = Planted(folder)
        runner.variants = Racing(folder, 1).variants
        return runner

    diagnosis = diagnosed(tmp_path, lambda folder: Racing(folder, 0), sound)
    assert (blamed(diagnosis), diagnosis.findings[0].unsteady) == ([["n3"]], ("reference",))
    assert summaries(diagnosis) == []
    assert any("every output of the suspect agrees" in each for each in diagnosis.warnings)


def test_a_setting_that_was_lucky_once_is_no_workaround(tmp_path):
    diagnosis = diagnosed(tmp_path, Planted, lambda folder: Racing(folder, 1, lambda names, settings: settings.session))
    assert summaries(diagnosis) == ["Run with one thread"]


def test_a_node_that_was_lucky_once_by_itself_is_blamed_without_its_neighbours(tmp_path):
    def without_n2(names, settings):
        return "n2" not in names

    assert blamed(diagnosed(tmp_path, Planted, lambda folder: Racing(folder, 1, without_n2))) == [["n3"]]


def test_a_reference_that_varies_in_some_values_does_not_hide_that_the_others_are_wrong(tmp_path):
    class LeavingOneUnwritten(Planted):
        losses = np.random.default_rng(0)

        def load(self, model, settings):
            self.faults = [Fault(("y",), operand=np.float32([self.losses.uniform(1, 9), 0, 0]))]
            return super().load(model, settings)

    with connected(LeavingOneUnwritten, lambda folder: Planted(folder, [Fault(("y",))])):
        diagnosis = diagnose(save(tmp_path, chain(2)), X, quick=True)
    assert [(each.kind, each.unsteady) for each in diagnosis.findings] == [("wrong-result", ("reference",))]
    assert "The reference varies in some of these values" in " ".join(of_verdict(diagnosis).lead)
