"""The `lista` command. It imports nothing slow until it knows what to run."""

import sys

import lista

COMMANDS = {
    "train": "learn a dictionary and an encoder, and a classifier if the data has labels",
    "encode": "write the codes of a file or folder",
    "classify": "label photographs or rows, and accept or reject each",
    "denoise": "remove the noise from an image or a folder of them",
}
EXAMPLES = """\
  lista train +experiment=lista
  lista train data=files data.path=faces/
  lista encode model=RUN_FOLDER input=signals.npy output=codes.npz
  lista classify model=RUN_FOLDER input=photo.jpg
  lista denoise model=RUN_FOLDER input=noisy.png output=clean.png"""


def main(arguments: list[str] | None = None) -> None:
    command, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if command in ("-h", "--help"):
        listed = "\n".join(f"  {name:<10} {purpose}" for name, purpose in COMMANDS.items())
        print(f"usage: lista COMMAND [name=value ...]\n\n{listed}\n\n{EXAMPLES}\n")
        print("`lista COMMAND --help` lists a command's options.")
    elif command == "--version":
        print(f"lista {lista.__version__}")
    elif command not in COMMANDS:
        sys.exit(f"error: there is no command {command}; the commands are {', '.join(COMMANDS)}")
    else:
        from lista.cli.launch import launch

        launch(command, rest)
