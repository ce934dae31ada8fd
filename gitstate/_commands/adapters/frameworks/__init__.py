"""One module for each agent framework. Its `install(module)` is called when the agent has imported that module.

The frameworks' own tool hooks are registered per agent, in the agent's code, so none reaches an unchanged program. Each
adapter instead wraps the method that the framework documents for writing a tool. Validation, callbacks, events and
error handling then run in a replay as they did in the recording.
"""
