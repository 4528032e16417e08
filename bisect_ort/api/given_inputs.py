"""The runs that a job names: plain ones, or the steps of a loop."""

from onnx import GraphProto

from bisect_ort.api.job import Job
from bisect_ort.api.privacy import tell_of_inputs, tell_of_model
from bisect_ort.errors import BisectError
from bisect_ort.tensors.inputs import Inputs, read_inputs
from bisect_ort.tensors.inputs.dataset import read_dataset
from bisect_ort.tensors.inputs.decoder import prompt_name, with_generation
from bisect_ort.tensors.inputs.feedback import as_recorded, parse_feedback, with_feedback
from bisect_ort.tensors.store import Store


def given_inputs(job: Job, graph: GraphProto, store: Store) -> Inputs | None:
    """None if they are to be generated."""
    if job.censor:
        tell_of_model(job.censor, graph, store)
    inputs = _read(job, graph, store)
    if job.censor and inputs:
        tell_of_inputs(job.censor, inputs.feeds, store)
    return inputs


def _read(job: Job, graph: GraphProto, store: Store) -> Inputs | None:
    pairs, options, carried = parse_feedback(job.feedback, graph), job.input_options, job.carried
    if job.dataset:
        return read_dataset(job.dataset, graph, options, store)
    if job.generate is not None:
        if job.generate < 1 or not job.inputs:
            raise BisectError("--generate takes a number of steps from 1 on, and the prompt's token ids as --input.")
        others = {value.name for value in graph.input} - {prompt_name(graph)}
        prompt = read_inputs(job.inputs[:1] if carried else job.inputs, graph, options, store, others)
        return with_generation(prompt, job.generate, pairs, graph, job.model, store)
    if pairs and not job.inputs:
        raise BisectError("--feedback takes the inputs of each step as --input.")
    if any(each.state for each in carried):
        runs = [
            read_inputs([file], graph, options, store, {*each.state, *each.unchanged})
            for file, each in zip(job.inputs, carried, strict=True)
        ]
        inputs = as_recorded(runs, tuple(each.state for each in carried), [each.unchanged for each in carried], graph)
    elif job.inputs:
        inputs = read_inputs(job.inputs, graph, options, store, pairs)
    else:
        return None
    return with_feedback(inputs, pairs) if pairs else inputs
