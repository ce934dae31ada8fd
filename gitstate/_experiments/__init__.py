"""Running an agent again to learn something: drift, why and eval, for workflows and commands alike."""
