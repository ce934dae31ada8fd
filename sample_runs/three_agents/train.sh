#!/bin/sh
# Waits for the plan, and offers a train on a branch of its own. It needs only curl and a shell.
set -eu
socket=$1
run=http://localhost/v1/runs/three_agents

api() {
    curl --silent --show-error --fail --noproxy '*' --unix-socket "$socket" "$@"
}

# Prints the hash in the first snapshot event. A stream ends after half a quiet second, and is then asked for again.
first_snapshot() {
    while read -r line; do
        case $line in
            'data: {"id": "'*) line=${line#'data: {"id": "'} && echo "${line%%'"'*}" && return ;;
        esac
    done
}

base=
while [ -z "$base" ]; do
    events=$(api --retry 60 --retry-delay 1 --retry-all-errors --no-show-error \
        "$run/watch?after=start&branch=main&path=outputs/plan&timeout=0.5")
    base=$(printf '%s\n' "$events" | first_snapshot)
done

city=$(api "$run/snapshots/$base/state?path=outputs/plan/city") # JSON, with its quotes

# With a request id, a retry cannot commit twice.
api "$run/commit" --retry 3 --retry-connrefused --output /dev/null --data @- <<JSON
{
  "base": "$base", "step": "find train", "branch": "train", "agent": "train", "request_id": "offer-$base",
  "reads": ["outputs/plan/city"],
  "set": {"outputs/train": {"to": $city, "class": 2}, "cost": 120},
  "append": {"notes": "return by rail"}
}
JSON
