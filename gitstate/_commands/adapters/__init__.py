"""The side of a recording that runs inside the agent's own process.

`boot/sitecustomize.py` loads this folder under another name, in a Python that may have no gitstate. So every module
here imports only the standard library and, relatively, its neighbours, and runs on Python 3.7 and later.
"""
