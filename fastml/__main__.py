"""`python -m fastml` is the `fastml` command."""

from fastml.cli.main import main

main()
