#!/bin/sh
# Starts a daemon on $GITSTATE_STORE (default: ./.gitstate) and the three agents, each in a process of its own.
set -eu
here=$(dirname "$0")
folder=$(mktemp -d /tmp/three-agents.XXXXXX)
socket=$folder/socket

gitstate serve --socket "$socket" >/dev/null &
daemon=$!
agents=
trap 'kill $agents $daemon 2>/dev/null || :; wait; rm -r "$folder"' EXIT
until [ -S "$socket" ]; do
    kill -0 $daemon
    sleep 0.1
done

python "$here/hotel.py" "$socket" &
agents=$!
sh "$here/train.sh" "$socket" &
agents="$agents $!"
python "$here/planner.py" "$socket"
for agent in $agents; do wait "$agent"; done
agents=

gitstate log three_agents
