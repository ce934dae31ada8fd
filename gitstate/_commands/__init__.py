"""Recording, replaying and forking a command. `@gitstate.tool` loads through this file, so it imports nothing."""
