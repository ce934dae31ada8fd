"""`python -m gitstate` is the `gitstate` command."""

from gitstate._cli.main import main

if __name__ == "__main__":
    main()
