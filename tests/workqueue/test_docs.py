import pytest

from tests.support.docs import code_blocks


@pytest.mark.parametrize(
    "code", code_blocks("docs/authors/workqueue.md", "python"), ids=lambda _: "block"
)
def test_example_in_the_manual_holds(code):
    exec(code, {})
