"""Saves tiny models of transformers with random weights, and exports them with the names that optimum gives."""

import torch
import transformers

TOKENS = torch.tensor([[3, 4, 5]])
SIZES = {"vocab_size": 12, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
CACHES = [f"{layer}.{part}" for layer in (0, 1) for part in ("key", "value")]


class Exported(torch.nn.Module):
    def __init__(self, model, call):
        super().__init__()
        self.inner, self.call = model, call

    def forward(self, *tensors):
        return self.call(self.inner, *tensors)


def save(name, model, call, inputs, outputs, plant):
    """Then again with a mistake, as `wrong.onnx`."""
    model.eval().save_pretrained(name)
    axes = {each: {0: "batch", 2: each} if "." in each else {0: "batch", 1: each} for each in inputs}
    for file in ("model", "wrong"):
        names = {"input_names": list(inputs), "output_names": outputs, "dynamic_axes": axes}
        torch.onnx.export(
            Exported(model, call).eval(), tuple(inputs.values()), f"{name}/{file}.onnx", dynamo=False, **names
        )
        with torch.no_grad():
            plant(model)


def decode(model, tokens, positions, *pasts):
    cache = transformers.DynamicCache()
    for layer in (0, 1):
        cache.update(pasts[2 * layer], pasts[2 * layer + 1], layer)
    allowed = torch.arange(pasts[0].shape[2] + tokens.shape[1]) <= positions[:, None, :, None]
    result = model(tokens, attention_mask=(~allowed) * -1e9, position_ids=positions, past_key_values=cache)
    return result.logits, *(tensor for layer in result.past_key_values for tensor in layer[:2])


torch.manual_seed(0)
common = {**SIZES, "initializer_range": 0.5, "attn_implementation": "eager"}
save(
    "embedder",
    transformers.BertModel(transformers.BertConfig(**common), add_pooling_layer=False),
    lambda model, tokens: model(tokens).last_hidden_state,
    {"input_ids": TOKENS},
    ["last_hidden_state"],
    lambda model: model.encoder.layer[1].output.dense.weight.mul_(1.2),
)
save(
    "classifier",
    transformers.BertForSequenceClassification(transformers.BertConfig(**common)),
    lambda model, tokens: model(tokens).logits,
    {"input_ids": TOKENS},
    ["logits"],
    lambda model: model.bert.pooler.dense.weight.mul_(1.2),
)
save(
    "decoder",
    transformers.LlamaForCausalLM(transformers.LlamaConfig(**common)),
    decode,
    {"input_ids": TOKENS, "position_ids": torch.tensor([[2, 3, 4]])}
    | {f"past_key_values.{name}": torch.randn(1, 2, 2, 8) for name in CACHES},
    ["logits", *(f"present.{name}" for name in CACHES)],
    lambda model: model.model.layers[0].mlp.up_proj.weight.mul_(1.2),
)
