"""What the tests of file readers share."""

import gzip
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec

MATRIX = np.array([[1.5, 0, 0, -2], [0, 0, 0, 0], [0, -3e-100, 4, 0.25]])


def written(name, text):
    Path(name).write_bytes(text.encode())
    return name


def assert_holds(found, expected, kind=sp.csr_array):
    assert type(found) is kind
    np.testing.assert_array_equal(found if kind is np.ndarray else found.toarray(), expected, strict=True)


def as_people_save(name):
    """Yields `name` for the text file as it is, and then as Windows, an editor or an archive leaves it."""
    text = Path(name).read_bytes()
    windows = b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n")
    for content in (text, windows, text.rstrip(), text + b"\n\n", gzip.compress(text)):
        Path(name).write_bytes(content)
        yield name


def assert_refused(name, cause, **options):
    with pytest.raises(sparsec.OperandError, match=cause) as caught:
        sparsec.load(name, **options)
    assert name in str(caught.value)
