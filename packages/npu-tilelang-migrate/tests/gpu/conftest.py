import linecache

import pytest


@pytest.fixture
def line_of():
    """The text of the line that a caught error names."""

    def line_of(error):
        location = error.value.diagnostic.location
        return linecache.getline(location.file, location.line).strip()

    return line_of
