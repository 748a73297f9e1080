import itertools

import pytest

from tests.support.docs import code_blocks
from tests.support.informing import check_example


@pytest.mark.parametrize(
    "code", code_blocks("docs/authors/informers.md", "python"), ids=itertools.count()
)
def test_example_prints_what_its_comments_say(code, kube_sandbox, kube_namespace, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(kube_sandbox.write_kubeconfig(namespace=kube_namespace)))
    check_example(code)
