"""Recording model and tool calls, and answering them from their records. Knows nothing of workflows."""
