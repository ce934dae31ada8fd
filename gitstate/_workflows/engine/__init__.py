"""The machinery that runs, resumes, forks and replays a workflow."""
