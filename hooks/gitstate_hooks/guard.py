"""The hook that every run is born with. It needs only sh and git, and this module imports nothing."""

MARK = "# Installed by gitstate."

# `git pack-refs`, a part of `git gc`, looks to this hook like a write of every branch followed by its deletion.
# It writes under packed-refs.lock and deletes without it, where a real deletion always holds that lock.
GUARD = f"""\
#!/bin/sh
{MARK} Branches may only move forward.
[ "$1" = prepared ] || exit 0
refuse() {{
	printf 'gitstate: refusing to %s the branch %s, which would lose history.\\n' "$1" "${{ref#refs/heads/}}" >&2
	printf 'gitstate: %s\\n' "$2" >&2
	exit 1
}}
packed=$(git rev-parse --git-path packed-refs)
while read -r old new ref; do
	case $ref in refs/heads/*) ;; *) continue ;; esac
	case $new in
	*[!0]*)
		[ -e "$packed.lock" ] && continue
		now=$(git rev-parse --quiet --verify "$ref") || continue
		git merge-base --is-ancestor "$now" "$new" ||
			refuse rewind 'Start a new branch there instead, and use `gitstate adopt` to go on from it.'
		;;
	*)
		[ ! -e "$packed.lock" ] && grep -qsxF "$old $ref" "$packed" && continue
		git rev-parse --quiet --verify "$ref" >/dev/null || continue
		refuse delete 'To get rid of data, use `gitstate rm`, `gitstate drop-calls` or `gitstate clean`.'
		;;
	esac
done
""".encode()

RUN_HOOKS = {"hooks/reference-transaction": GUARD}
"""By path in the run's folder."""
