#!/bin/sh
# Installs llama-server and a small real model for the tests. Does nothing once both are there.
# Needs micromamba and Python 3.11+.
set -eu

tools=${HANDRAIL_TOOLS:-$HOME/.cache/handrail-tools}
mkdir -p "$tools"
scratch=$(mktemp -d "$tools/scratch.XXXXXX")
trap 'rm -rf "$scratch"' EXIT

if ! "$tools/llama/bin/llama-server" --version >/dev/null 2>&1; then
    if ! command -v micromamba >/dev/null; then
        echo "micromamba is needed to install llama.cpp. Install it and run this again." >&2
        exit 1
    fi
    # This build makes tool calls with a model this small; build 9222 does not.
    micromamba create --yes --quiet --prefix "$tools/llama" --channel conda-forge 'llama.cpp=6191=cpu*'
fi

if [ ! -f "$tools/smollm2.gguf" ]; then
    "${PYTHON:-python3}" -m venv "$scratch/venv"
    "$scratch/venv/bin/pip" install --quiet 'gguf==0.19.*' huggingface_hub safetensors
    "$scratch/venv/bin/python" "$(dirname "$0")/convert_model.py" HuggingFaceTB/SmolLM2-135M-Instruct "$scratch/model.gguf"
    mv "$scratch/model.gguf" "$tools/smollm2.gguf"  # last, so that an interrupted run leaves no half-written model
fi

echo "llama-server and SmolLM2 are in $tools"
