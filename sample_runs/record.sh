#!/bin/sh
# Record samples again from a live model, and replace their bundles.
#
#   export OPENAI_BASE_URL=http://127.0.0.1:8000/v1 GITSTATE_MODEL=HuggingFaceTB/SmolLM2-1.7B-Instruct
#   sample_runs/record.sh [SAMPLE...]
#
# The coder names its model in agent.py, as an ordinary agent does.
set -eu
cd "$(dirname "$0")"
[ $# -gt 0 ] || set -- research support notice invoices coder

work=$(mktemp -d)
export GITSTATE_STORE="$work/store"
trap 'rm -rf "$work"' EXIT

# The agent writes to its folder, and the run notes that folder's path, so it works in a temporary copy.
record_coder() (
    cp -R coder/project "$work/coder"
    cd "$work/coder"
    gitstate record --id coder --files -- python3 agent.py || [ $? = 1 ]  # 1: the model's code fails its tests
)

for sample; do
    if [ "$sample" = coder ]; then
        record_coder
    else
        gitstate run "$sample/workflow.py" --id "$sample" --input "$sample/input.json"
    fi
    if [ "$sample" = support ]; then
        gitstate send support approval '{"approved": true, "note": "damaged in transit"}'
        gitstate resume support support/workflow.py
    fi
    gitstate export "$sample" "$work/run.bundle"
    mv "$work/run.bundle" "$sample/run.bundle"
done
