"""The files of SVMlight and LIBSVM, through scikit-learn: on each line, a label and `feature:value` pairs."""

import re
from itertools import islice
from typing import Any

import scipy.sparse as sp

from sparsec.interop.files.libraries import imported
from sparsec.interop.files.request import Request
from sparsec.interop.files.text import Text

_SAMPLE = re.compile(rb"(?:[-+]?[\d.][\d.,eE+-]*+[ \t]+)(?:qid:\d+[ \t]+)?\d+:[-+.\dni][^\s:]*+(?:\s|$)")
_LINES_LOOKED_AT = 20  # The first samples may have no features.
_NUMBERING = re.compile(rb"^# Column indices are (zero|one)-based", re.MULTILINE)  # as scikit-learn notes it


def is_svmlight(text: Text) -> bool:
    return text.has(b":") and any(
        _SAMPLE.match(line.content) for line in islice(text.lines(), _LINES_LOOKED_AT)
    )


def _zero_based(text: Text, request: Request) -> bool | str:
    if request.one_based is not None:
        return not request.one_based
    noted = _NUMBERING.search(text.data, 0, text.after(None).start)
    return noted[1] == b"zero" if noted else "auto"


def read(text: Text, request: Request) -> Any:
    """The features `X`, or the labels `y`."""
    datasets = imported("sklearn.datasets", "scikit-learn", text.path)
    wants_features, stream = request.choose(("X", "y"), ["X"]) == "X", text.stream()
    try:
        # Several labels on a line are no obstacle to reading its features.
        X, y = datasets.load_svmlight_file(
            stream, zero_based=_zero_based(text, request), multilabel=wants_features
        )
    except OverflowError:
        raise text.error_at(
            stream.tell() - 1, "scikit-learn reads no feature number of 2**31 or more"
        ) from None
    except ValueError as error:
        cause = f"this is not `label feature:value ...`: {error!s:.200}"
        raise text.error_at(stream.tell() - 1, cause) from None
    if not X.shape[0]:
        raise text.error(1, "the file holds no numbers")
    return sp.csr_array(X) if wants_features else y
