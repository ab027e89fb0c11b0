"""``python -m lpmdp`` is the ``lpmdp`` command."""

from lpmdp.cli import main

if __name__ == "__main__":
    main(prog_name="lpmdp")
