"""A deployment between its load and its unload: one model, or its stages."""

from collections.abc import Callable, Mapping
from pathlib import Path

from bisect_ort.graph.graph import Graph
from bisect_ort.graph.stages import Stage
from bisect_ort.probe.problem import Deployment
from bisect_ort.targets.failure import Failure
from bisect_ort.targets.target import Target
from bisect_ort.tensors.store import Feed, Store, Tensor, Value

_HUGE, _FAR_BEYOND = 1 << 26, 16


class Loaded:
    """`failure` is that of the load. `made` are all values of the last run, those between the stages too."""

    def __init__(self, deployment: Deployment, store: Store, file_of: Callable[[Graph], Path]) -> None:
        self._deployment, self._store, graph = deployment, store, deployment.as_run
        self.made: list[Value] = []
        # An output that does not come back is a wrong one. A trace asks without a type, and may go without.
        self._owed = dict.fromkeys(name for name in graph.outputs if graph.declared[name].HasField("type"))
        self._stages: list[Callable[[Feed], Feed | Failure]] = []
        if deployment.stages:
            loads = (self._load_stage(stage, file_of(stage.graph)) for stage in deployment.stages)
            self.failure = next(filter(None, loads), None)
        else:
            deployment.runner.watch_placement(graph)
            self.failure = deployment.runner.load(deployment.file or file_of(graph), deployment.settings)

    def run(self, feed: Feed, largest: int | None = None) -> Feed | Failure:
        """With `ports`, both the feed and the result are those of the model that this one stands for.

        The run fails if a result is huge, and far beyond the `largest` that is expected.
        """
        view = self._deployment.view
        if view:
            return view.run(self._store, lambda each: self._run_once(each, largest), feed)
        return self._run_once(feed, largest)

    def _run_once(self, feed: Feed, largest: int | None) -> Feed | Failure:
        ports, self.made = self._deployment.ports, []
        if ports:
            feed = ports.feed(self._store, feed)
            self.made += feed.values()
        result = self._through_stages(feed) if self._stages else self._whole(feed, largest)
        if isinstance(result, Failure):
            return result
        self.made += result.values()
        result = {**self._owed, **result}
        if ports:
            result = ports.results(self._store, result)
            self.made += result.values()
        return result

    def unload(self) -> Mapping[str, str] | None:
        """Returns where the nodes ran."""
        used = {self._target_of(stage).runner for stage in self._deployment.stages[: len(self._stages)]}
        for runner in used:
            if runner.capabilities.several_models:
                runner.unload()
        return None if self._stages else self._deployment.runner.unload()

    def _whole(self, feed: Feed, largest: int | None) -> Feed | Failure:
        runner = self._deployment.runner
        runner.limit_results(None if largest is None else max(_HUGE, _FAR_BEYOND * largest))
        try:
            return runner.run(feed)
        finally:
            runner.limit_results(None)

    def _target_of(self, stage: Stage) -> Target:
        return (stage.on_cpu and self._deployment.stand_in) or self._deployment

    def _load_stage(self, stage: Stage, file: Path) -> Failure | None:
        target = self._target_of(stage)
        runner, earlier = target.runner, self._deployment.stages[: len(self._stages)]
        number = sum(self._target_of(each).runner is runner for each in earlier)

        def load_and_run(feed: Feed) -> Feed | Failure:
            result = runner.load(file, target.settings) or runner.run(feed)
            runner.unload()
            return result

        if not runner.capabilities.several_models:
            self._stages.append(load_and_run)
            return None
        self._stages.append(lambda feed: runner.run_stage(number, feed))
        return runner.load_stage(file, target.settings, stage.on_cpu and target is self._deployment)

    def _through_stages(self, feed: Feed) -> Feed | Failure:
        values = dict(feed)
        for stage, run in zip(self._deployment.stages, self._stages, strict=True):
            if not self._is_taken(stage, values):
                continue
            result = run(stage.graph.feed_from(values))
            if isinstance(result, Failure):
                return result
            values |= result
            self.made += result.values()
        return {name: values.get(name) for name in self._deployment.graph.outputs}

    def _is_taken(self, stage: Stage, values: Feed) -> bool:
        """A stage may be one branch of an If."""
        if stage.only_if is None:
            return True
        name, wanted = stage.only_if
        condition = values[name]
        return not isinstance(condition, Tensor) or self._store.get(condition).item() == wanted
