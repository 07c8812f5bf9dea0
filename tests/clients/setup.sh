#!/bin/sh
# Installs the real clients into the folder $1, and starts none of them: npm runs no install
# scripts, so the tests take each program from its platform's package.
set -eu
"${PYTHON:-python3}" -m venv "$1"
"$1/bin/python" -m pip install --quiet \
    openai-agents==0.28.0 'pydantic-ai-slim[openai,anthropic]==2.82.0' langchain-openai==1.8.11 mcp==2.4.1
npm install --prefix "$1" --ignore-scripts --no-package-lock --no-save --no-audit --no-fund \
    @anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.3 opencode-ai@1.19.5
