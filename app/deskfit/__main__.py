"""`python -m deskfit`."""

from deskfit.cli.main import main

main()
