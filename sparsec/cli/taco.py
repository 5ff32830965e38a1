"""The habits of TACO's tool that argparse would misread."""

from sparsec.errors import Error

# argparse would take -time=5 for -t with the value "ime=5".
_SAME = {
    "-help": "--help",
    "-version": "--version",
    "-cuda": "--target=cuda",
    "-nthreads": "--threads",
    "-write-source": "--output",
}
_ADVICE = {
    "-time": "use `sparsec bench`",
    "-prefix": "--name names the function",
    "-schedule": "-s takes the steps",
    "-g": "operands come from files",
    "-print-concrete": "use --stage blocks",
    "-print-iteration-graph": "use `sparsec explain --dot`",
} | dict.fromkeys(
    ("-c", "-print-compute", "-print-assembly", "-print-kernels", "-write-compute", "-write-assembly"),
    "one function both assembles and computes, and it is printed unless -o names a file",
)


def flag(word: str) -> str:
    """A word of the command line, in sparsec's spelling if it is one of TACO's long flags."""
    name, sign, value = word.partition("=")
    if name in _ADVICE:
        raise Error(f"TACO's {name} is not a flag here; {_ADVICE[name]}")
    return _SAME.get(name, name) + sign + value
