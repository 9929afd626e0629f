"""Parameter counts

Each count adds up the weights of the kernels that we list for a model's `config.json`, so it checks
the sizes that set their time and energy. Biases are left out.
"""

from pdn.inference.spec import Workload
from validation.evidence import Row

PUBLISHED = {
    "Llama-2-7b-hf": (6.74e9, "Hugging Face model page"),
    "Meta-Llama-3.1-8B": (8.03e9, "Hugging Face model page"),
    "Meta-Llama-3.1-70B": (70.6e9, "Hugging Face model page"),
    "Mixtral-8x7B-v0.1": (46.7e9, 'Mistral AI, "Mixtral of experts"'),
    "Qwen3-30B-A3B": (30.5e9, "Qwen's model card"),
    "DeepSeek-V3": (671e9, "DeepSeek-V3 Technical Report"),
    "gpt-oss-20b": (20.91e9, "OpenAI's model card"),
    "gpt2-large": (774e6, "OpenAI's model card"),
}


def run(data):
    for name, (published, source) in PUBLISHED.items():
        changes = {"model": data / "models" / name, "output_tokens": 2}
        ours = Workload.open("llama3-70b-chat", changes).waveform().parameters
        yield Row(f"{name}, in billions ({source})", published / 1e9, ours / 1e9, "", 0.01, True)
