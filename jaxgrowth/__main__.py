"""`python -m jaxgrowth`."""

from jaxgrowth.cli import main

if __name__ == "__main__":
    main()
