"""Architectures of `transformers` at small sizes, with random weights."""

import torch
import transformers as hf

_SMALL = {
    32: "hidden_size d_model n_embd dim embedding_size embed_dim word_embed_proj_dim emb_dim "
    "pooler_hidden_size output_hidden_size projection_dim",
    48: "intermediate_size d_ff ffn_dim encoder_ffn_dim decoder_ffn_dim hidden_dim n_inner "
    "moe_intermediate_size shared_expert_intermediate_size",
    2: "num_hidden_layers n_layer n_layers num_layers num_decoder_layers encoder_layers "
    "decoder_layers num_key_value_heads num_experts_per_tok num_conv_pos_embedding_groups",
    4: "num_attention_heads n_head n_heads num_heads encoder_attention_heads num_experts "
    "decoder_attention_heads num_local_experts rotary_dim num_conv_pos_embeddings",
    8: "head_dim d_kv patch_size",
    99: "vocab_size",
    1: "pad_token_id bos_token_id eos_token_id decoder_start_token_id",
}
_WAVES = {"conv_dim": (16, 16), "conv_stride": (5, 2), "conv_kernel": (10, 3)}
_WAVES |= {"apply_spec_augment": False, "num_feat_extract_layers": 2}
_STAGES = {"depths": [1, 1], "hidden_sizes": [16, 32]}
_SWIN = {"depths": [2, 2], "num_heads": [2, 4], "window_size": 4, "patch_size": 2, "embed_dim": 16}
_DOUBLE = {"dtype": torch.float64}
_SWITCH = {"num_sparse_encoder_layers": 1, "num_sparse_decoder_layers": 1}


def _tokens(length=9):
    return torch.randint(2, 99, (2, length))


def _text():
    return {
        "input_ids": _tokens(),
        "attention_mask": (torch.arange(9) < torch.tensor([[9], [6]])).long(),
    }


def _pairs():
    return {**_text(), "decoder_input_ids": _tokens(5)}


def _images(side=32, dtype=None):
    return {"pixel_values": torch.randn(2, 3, side, side, dtype=dtype)}


def _waves():
    return {"input_values": torch.randn(2, 200)}


def _spectra():
    return {"input_features": torch.randn(2, 80, 24), "decoder_input_ids": _tokens(5)}


def _plain(names, inputs):
    return dict.fromkeys(names.split(), (inputs, {}))


# By model type: what makes its inputs, and its settings besides the small sizes.
ARCHITECTURES = {
    **_plain("bert roberta distilbert albert electra deberta-v2 mpnet roformer convbert", _text),
    **_plain("modernbert xlnet gpt2 gptj gpt_neox opt bloom falcon llama mistral qwen3", _text),
    **_plain("gemma2 phi3 olmo2 mamba mixtral", _text),
    "qwen2_moe": (_text, {"experts_implementation": "batched_mm"}),
    "olmoe": (_text, {"experts_implementation": "eager"}),
    **_plain("t5 bart pegasus marian", _pairs),
    "switch_transformers": (_pairs, _SWITCH),
    **_plain("vit deit dinov2 clip_vision_model siglip_vision_model", _images),
    "beit": (_images, {"use_relative_position_bias": True}),
    "swin": (_images, _SWIN),
    "resnet": (_images, _STAGES),
    "regnet": (_images, {**_STAGES, "groups_width": 8}),
    "convnext": (_images, {**_STAGES, "num_stages": 2, "patch_size": 4}),
    "convnextv2": (_images, {**_STAGES, "num_stages": 2, "patch_size": 4}),
    # It is so deep and narrow that in float32, rounding decides which side of a kink is taken.
    "mobilenet_v1": (lambda: _images(96, torch.float64), {"depth_multiplier": 0.25, **_DOUBLE}),
    "mobilenet_v2": (lambda: _images(96), {"depth_multiplier": 0.25}),
    "poolformer": (_images, {**_STAGES, "num_encoder_blocks": 2}),
    "segformer": (_images, {**_STAGES, "num_encoder_blocks": 2, "num_attention_heads": [1, 2]}),
    "whisper": (_spectra, {"max_source_positions": 12}),
    "wav2vec2": (_waves, _WAVES),
    "hubert": (_waves, _WAVES),
    "wavlm": (_waves, _WAVES),
}


def small_config(name, **settings):
    default = hf.AutoConfig.for_model(name).to_dict()
    sizes = {key: size for size, keys in _SMALL.items() for key in keys.split() if key in default}
    sizes |= {"image_size": 32} if "image_size" in default else {}
    if name == "xlnet":
        sizes |= {"d_inner": 48, "d_head": 8}
    return hf.AutoConfig.for_model(name, **sizes | settings)


def build(name):
    """The model in inference mode, so that it drops nothing, and its inputs."""
    torch.manual_seed(0)
    make_inputs, settings = ARCHITECTURES[name]
    model, inputs = hf.AutoModel.from_config(small_config(name, **settings)), make_inputs()
    with torch.no_grad():
        for weight in model.parameters():  # many start at 0 or 1, or so small as to hide a fault
            weight += torch.randn_like(weight) * 0.05
        for layer in model.modules():
            layer.momentum = 1.0
        model.train()(**inputs)  # for real running statistics
    return model.eval(), inputs
