"""Steps, workflows and the runner that records, resumes, forks and replays them."""
