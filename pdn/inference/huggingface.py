"""A Hugging Face `config.json` as the settings of a `Model`."""

from pathlib import Path
from typing import Any

from pdn.errors import InputError
from pdn.formats.documents import read_json

_TIED = {"tie_word_embeddings": True}
_UNGATED = {"gated": False}
_GEMMA = _TIED | {"head_dim": 256}
# The architectures that the kernel list describes, with what their configs leave unsaid.
_FAMILIES: dict[str, dict[str, Any]] = {
    **{name: {} for name in ("llama", "mistral", "ministral", "mixtral", "phi3", "granite")},
    **{name: {} for name in ("olmo", "olmo2", "olmo3", "olmoe", "glm4", "glm4_moe", "gpt_oss")},
    **{name: {} for name in ("deepseek_v2", "deepseek_v3", "kimi_k2")},
    **{name: {"use_sliding_window": False} for name in ("qwen2", "qwen2_moe", "qwen3_moe")},
    "qwen3": {"use_sliding_window": False, "head_dim": 128},
    "gemma": _GEMMA,
    "gemma2": _GEMMA | {"sliding_window_pattern": 2},
    "gemma3_text": _GEMMA
    | {"sliding_window_pattern": 6, "vocab_size": 262208}
    | {"num_attention_heads": 8, "num_key_value_heads": 4},
    "gpt2": _TIED | _UNGATED | {"learned": True},
    "opt": _TIED | _UNGATED | {"learned": True},
    "bloom": _TIED | _UNGATED,
    "starcoder2": _TIED | _UNGATED,
    **dict.fromkeys(("gpt_neox", "gptj", "phi"), _UNGATED),
}
_SYNONYMS = {
    "num_hidden_layers": ("n_layer",),
    "hidden_size": ("n_embd", "n_embed"),
    "num_attention_heads": ("n_head",),
    "intermediate_size": ("n_inner", "ffn_dim"),
    "max_position_embeddings": ("n_positions",),
    "num_experts": ("num_local_experts", "n_routed_experts"),
}


def read_config(path: Path) -> dict[str, Any]:
    """Return a config's settings, or refuse by name an architecture that we cannot model."""
    saved = read_json(path)
    if not isinstance(saved, dict) or "model_type" not in saved:
        raise InputError(f"{path}: has no model_type; give a Hugging Face config.json")
    if saved["model_type"] in ("gemma3", "mistral3") and isinstance(saved.get("text_config"), dict):
        saved |= saved["text_config"]  # text requests never run the vision tower
    family = str(saved["model_type"])
    if family not in _FAMILIES:
        raise InputError(
            f"{path}: cannot model the architecture {family!r}; use a profiler trace of it as the "
            f"workload, or one of {', '.join(sorted(_FAMILIES))}"
        )
    config = _FAMILIES[family] | {key: value for key, value in saved.items() if value is not None}
    for key, synonyms in _SYNONYMS.items():
        for other in config.keys() & synonyms:
            config[key] = config[other]
    name = path.parent.name if path.name == "config.json" else path.stem
    try:
        return {"name": name} | _settings(config)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except KeyError as error:
        raise InputError(f"{path}: {error.args[0]} is missing; add it") from error
    except (TypeError, AttributeError, ArithmeticError, ValueError) as error:
        raise InputError(f"{path}: a size is not a positive whole number; correct it") from error


def _settings(config: dict[str, Any]) -> dict[str, Any]:
    hidden, heads = config["hidden_size"], config["num_attention_heads"]
    layers = range(int(min(config["num_hidden_layers"], 4096)))
    gated = config.get("gated", True)
    if not gated:
        config.setdefault("intermediate_size", 4 * hidden)
    precision = _precision(config.get("quantization_config"))
    settings = {
        "layers": config["num_hidden_layers"],
        "hidden": hidden,
        "heads": heads,
        "kv_heads": config.get("num_key_value_heads", heads),
        "head_dim": config.get("qk_nope_head_dim", config.get("head_dim", hidden // heads)),
        "intermediate": config["intermediate_size"],
        "vocabulary": config["vocab_size"],
        "gated": gated,
        "tied_embeddings": config.get("tie_word_embeddings", False),
        "learned_positions": config["max_position_embeddings"] if "learned" in config else 0,
        "precision": precision,
    }
    if config.get("sliding_window") and config.get("use_sliding_window", True):
        settings["window"] = config["sliding_window"]
        settings["full_attention_layers"] = [n for n in layers if _sees_everything(config, n)]
    if config.get("num_experts"):
        settings["experts"] = _experts(config, layers)
        if config["model_type"] == "gpt_oss":  # only its experts are quantised
            settings["precision"], settings["experts"]["precision"] = "bf16", precision
    if "kv_lora_rank" in config:
        settings["latent"] = {
            "kv_rank": config["kv_lora_rank"],
            "query_rank": config.get("q_lora_rank"),
            "rope_dim": config["qk_rope_head_dim"],
            "value_dim": config["v_head_dim"],
        }
    return settings


def _sees_everything(config: dict[str, Any], layer: int) -> bool:
    if kinds := config.get("layer_types"):
        return bool(kinds[layer % len(kinds)] != "sliding_attention")
    if period := config.get("sliding_window_pattern"):
        return bool((layer + 1) % period == 0)
    return bool(layer < config.get("max_window_layers", 0))


def _experts(config: dict[str, Any], layers: range) -> dict[str, Any]:
    width = config.get("moe_intermediate_size", config["intermediate_size"])
    shared = config.get("n_shared_experts", 0) * width
    return {
        "count": config["num_experts"],
        "active": config["num_experts_per_tok"],
        "intermediate": width,
        "shared_intermediate": config.get("shared_expert_intermediate_size", shared),
        "dense_layers": [
            layer
            for layer in layers
            if layer < config.get("first_k_dense_replace", 0)
            or layer in config.get("mlp_only_layers", ())
            or layer % config.get("moe_layer_freq", 1)
            or (layer + 1) % config.get("decoder_sparse_step", 1)
        ],
    }


def _precision(quantization: dict[str, Any] | None) -> str:
    if not quantization:
        return "bf16"
    groups = list(quantization.get("config_groups", {}).values())
    weights = groups[0]["weights"] if groups else {}
    method = f"{quantization.get('quant_method')} {quantization.get('quant_algo', '')}".lower()
    if named := [name for name in ("fp4", "fp8") if name in method]:
        return named[0]
    loaded = [bits for bits in (4, 8) if quantization.get(f"load_in_{bits}bit")]
    bits = loaded[0] if loaded else quantization.get("bits", weights.get("num_bits"))
    if bits not in (4, 8):
        raise InputError(
            f"cannot model the quantisation {method.strip()!r}; remove quantization_config, "
            "and set the workload's precision"
        )
    return f"{'fp' if weights.get('type') == 'float' else 'int'}{bits}"
