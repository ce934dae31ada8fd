"""Format version 1: how states and steps become Git objects. Pure: no I/O."""
