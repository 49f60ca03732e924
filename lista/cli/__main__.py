"""`python -m lista.cli`, which is how torchrun starts a run."""

from lista.cli import main

main()
