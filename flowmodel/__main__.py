"""``python -m flowmodel``."""

from flowmodel.cli import program

if __name__ == "__main__":
    program()
