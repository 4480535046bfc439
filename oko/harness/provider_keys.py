"""The environment variables from which the harnesses read a model provider's key."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from oko.harness import load_harnesses
from oko.harness.transcripts import resolve_directories

# Each is followed by `_API_KEY`. Most are read only by pi or OMP.
_PROVIDER_NAMES = """
    ABLITERATION AIAND AIMLAPI AI_GATEWAY ALIBABA_CODING_PLAN ALIBABA_TOKEN_PLAN ANTHROPIC ANTHROPIC_FOUNDRY
    ANT_LING ARKANECLOUD AZURE_OPENAI BAILIAN_TOKEN_PLAN BASETEN BIFROST CEREBRAS CHARM_HYPER CHUTES CLINE
    CLOUDFLARE CLOUDFLARE_AI_GATEWAY CODEX COMMANDCODE COMMAND_CODE CORAL CORALBRICKS COREWEAVE CURSOR
    DEEPINFRA DEEPSEEK DEVIN FIREPASS FIREWORKS FIREWORKS_NEXUS FUGU GEMINI GMI GOOGLE_CLOUD GROQ HELMCODE
    HYPER INCEPTION KILO KIMI KIMI_CODE_GLOBAL KIRO LIQUID LITELLM LLAMA_CPP LM_STUDIO META MINIMAX
    MINIMAX_CN MINIMAX_CODE MINIMAX_CODE_CN MISTRAL MODEL MODULAR MOONSHOT NACE NANO_GPT NEURALWATT NOVITA
    NVIDIA NW OLLAMA OLLAMA_CLOUD OPENAI OPENCODE OPENROUTER OTARI PERPLEXITY QIANFAN QWEN_PORTAL RADIUS
    REFUSELESS SAKANA SAMBANOVA SARVAM SCW SILICONFLOW SILICONFLOW_CN SINGULARITYAPI_DEV SINGULARITYAPI_TECH
    STEPFUN STEPFUN_CN STEPFUN_PLAN STEPFUN_PLAN_CN SUBQ SYNTHETIC TOGETHER TOKENROUTER TYPESAFE
    UMANS_AI_CODING_PLAN VENICE VERCEL_AI_GATEWAY VERDA_INFERENCE VLLM WAFER_SERVERLESS WANDB XAI XIAOMI
    YOLO_AUTO ZAI ZAI_CODING_CN ZENMUX ZHIPU
"""
_BUILTIN_VARIABLE = re.compile(
    rf"(?:{'|'.join(_PROVIDER_NAMES.split())}|(?:QWEN|XIAOMI)_TOKEN_PLAN\w*)_API_KEY|\w+_OAUTH_TOKEN"
    r"|ANTHROPIC_AUTH_TOKEN|AWS_BEARER_TOKEN_BEDROCK|COPILOT_GITHUB_TOKEN|HF_TOKEN|HUGGINGFACE_HUB_TOKEN"
)


def is_provider_variable(name: str, env: Mapping[str, str], argv: Sequence[str]) -> bool:
    """Whether any harness may read `name`: an agent passes its environment to the agents that it starts."""
    all_traits = [harness.traits for harness in load_harnesses().values()]
    if _BUILTIN_VARIABLE.fullmatch(name) or any(name in traits.provider_variables for traits in all_traits):
        return True
    texts = list(argv)
    for location in {*traits.provider_files for traits in all_traits}:
        for path in map(Path, resolve_directories(env, *location)):
            with suppress(OSError):
                if path.is_file():
                    texts.append(path.read_text(encoding="utf-8", errors="replace"))
    return bool(re.search(rf"\b{re.escape(name)}\b", "\n".join(texts)))
