#!/bin/sh
# Record samples again from a live model, and replace their bundles.
#
#   export OPENAI_BASE_URL=http://127.0.0.1:8000/v1 GITSTATE_MODEL=HuggingFaceTB/SmolLM2-1.7B-Instruct
#   sample_runs/record.sh [SAMPLE...]
set -eu
cd "$(dirname "$0")"
[ $# -gt 0 ] || set -- research support notice invoices

GITSTATE_STORE=$(mktemp -d)
export GITSTATE_STORE
trap 'rm -rf "$GITSTATE_STORE"' EXIT

for sample; do
    gitstate run "$sample/workflow.py" --id "$sample" --input "$sample/input.json"
    if [ "$sample" = support ]; then
        gitstate send support approval '{"approved": true, "note": "damaged in transit"}'
        gitstate resume support support/workflow.py
    fi
    gitstate export "$sample" "$GITSTATE_STORE/run.bundle"
    mv "$GITSTATE_STORE/run.bundle" "$sample/run.bundle"
done
