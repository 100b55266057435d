"""The `skyshot` program: the command line, in a process of its own."""

import gc

from skyshot.cli import main


def run() -> None:
    # Torch's import makes objects by the hundred thousand that never die. Searching them for garbage again
    # and again takes a fifth of a short command. Young garbage is still collected as usual.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    main()


if __name__ == "__main__":
    run()
