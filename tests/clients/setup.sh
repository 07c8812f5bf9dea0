#!/bin/sh
# Installs the real Python clients into the folder $1, and starts none of them.
set -eu
"${PYTHON:-python3}" -m venv "$1"
"$1/bin/python" -m pip install --quiet \
    openai-agents==0.28.0 'pydantic-ai-slim[openai,anthropic]==2.82.0' langchain-openai==1.8.11 \
    litellm==1.115.1 mcp==2.4.1
